#include "api/e2b/first_use.h"

#include <future>

#include "templates/interpreter_image.h"

namespace space::api::e2b {
namespace {

// The SDKs wait for 60 s.
constexpr Duration kFirstUseTime = 50s;

}  // namespace

Status await_interpreter(const Call& call, const control::CreateRequest& request) {
  if (request.template_reference != templates::kInterpreterTemplate) return {};
  const node::Services& services = call.control.node.services();
  const node::Template image = TRY(services.templates.resolve(templates::kInterpreterTemplate));
  const node::Resources size = image.origin.resources;
  if (request.resources.over(size) != size) return {};
  const auto fits = [&](const node::SnapshotRef& made) { return made->record().origin.resources == size; };
  if (std::ranges::any_of(services.templates.snapshots(image), fits)) return {};

  std::future<Result<node::SnapshotRef>> ours;
  if (!services.templates.progress(image.name)) {
    std::packaged_task<Result<node::SnapshotRef>()> make(
        [&services, image, size] { return services.templates.snapshot(image, size); });
    ours = make.get_future();
    TRY(services.tasks.spawn(std::move(make)));
  }
  for (const Deadline deadline = after(kFirstUseTime); Steady::now() < deadline;) {
    std::this_thread::sleep_for(100ms);
    if (!ours.valid() && !services.templates.progress(image.name)) return {};
    if (!ours.valid() || ours.wait_for(0s) != std::future_status::ready) continue;
    TRY(ours.get());
    return {};
  }
  // Not a 503, which the SDKs would repeat until their time ran out.
  return fail(Code::conflict, "the template ", image.name,
              " is being made, which takes a few minutes, once (",
              services.templates.progress(image.name).value_or("finishing"),
              "). Try again, or follow it with `space run -t ", image.name, " -- true`");
}

}  // namespace space::api::e2b

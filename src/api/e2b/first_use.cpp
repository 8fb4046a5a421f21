#include "api/e2b/first_use.h"

#include <future>

#include "base/log.h"
#include "templates/image/interpreter_image.h"

namespace space::api::e2b {
namespace {

// The SDKs wait for 60 s.
constexpr Duration kFirstUseTime = 50s;

}  // namespace

Status await_interpreter(const Call& call, const control::CreateRequest& request) {
  if (!request.template_reference.value_or("").starts_with(templates::kInterpreterTemplate)) return {};
  const node::Services& services = call.control.node.services();
  const node::Template image =
      TRY(services.templates.resolve(*request.template_reference, call.principal.tenant));
  // A size of the caller's own must be admitted before it is booted, which only the create does.
  const node::Resources size = image.origin.resources;
  if (image.name != templates::kInterpreterTemplate || request.resources.over(size) != size) return {};
  const auto fits = [&](const node::SnapshotRef& made) { return made->record().origin.resources == size; };

  std::future<Status> ours;
  for (const Deadline deadline = after(kFirstUseTime); Steady::now() < deadline;) {
    if (std::ranges::any_of(services.templates.snapshots(image), fits)) return {};
    if (ours.valid() && ours.wait_for(0s) == std::future_status::ready) return ours.get();
    if (!ours.valid() && !services.templates.progress(image.name)) {
      std::packaged_task<Status()> make([&services, image, size]() -> Status {
        const Result<node::SnapshotRef> made = services.templates.snapshot(image, size);
        log::if_failed(made, "make the template ", image.name);
        if (!made) return Failure(made.error());
        return {};
      });
      ours = make.get_future();
      TRY(services.tasks.spawn(std::move(make)));
    }
    std::this_thread::sleep_for(100ms);
  }
  // Not a 503, which the SDKs would repeat until their time ran out.
  return fail(
      Code::conflict, "the template ", image.name, " is being made, which takes a few minutes, once (",
      services.templates.progress(image.name).value_or("finishing"), "). Try again, or run `space run -t ",
      image.name, " -- true`, which waits, and shows each step and any failure");
}

}  // namespace space::api::e2b

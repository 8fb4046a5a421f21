#include "api/e2b/first_use.h"

#include "templates/image/interpreter_image.h"

namespace space::api::e2b {
namespace {

// The SDKs wait for 60 s.
constexpr Duration kFirstUseTime = 50s;

}  // namespace

Status await_interpreter(const Call& call, const sandboxes::CreateRequest& request) {
  if (!request.template_reference.value_or("").starts_with(templates::kInterpreterTemplate)) return {};
  const templates::Template image =
      TRY(call.control.catalog.resolve(*request.template_reference, call.principal.tenant));
  // A size of the caller's own must be admitted before it is booted, which only the create does.
  const snapshots::Resources size = image.origin.resources;
  if (image.name != templates::kInterpreterTemplate || request.resources.over(size) != size) return {};
  const Deadline deadline = after(kFirstUseTime);
  Status made = call.control.catalog.await_snapshot(image, deadline);
  if (made || made.error().code != Code::timed_out || Steady::now() < deadline) return made;
  // Not a 503, which the SDKs would repeat until their time ran out.
  return fail(Code::conflict, "the template ", image.name,
              " is being made, which takes a few minutes, once (", made.error().message,
              "). Try again, or run `space run -t ", image.name,
              " -- true`, which waits, and shows each step and any failure");
}

}  // namespace space::api::e2b

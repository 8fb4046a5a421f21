#include "api/e2b/replies.h"
#include "api/e2b/views.h"

namespace space::api::e2b {
namespace {

struct SnapshotBody {
  std::optional<std::string> name;
  bool memory = true;
};
BOOST_DESCRIBE_STRUCT(SnapshotBody, (), (name, memory))

json::object snapshot_view(const std::string& label) {
  return {{"snapshotID", label}, {"names", json::array{label}}};
}

Status take_snapshot(Call& call) {
  const auto body = TRY(call.body<SnapshotBody>());
  TRY(existing_sandbox(call));
  const std::string label =
      TRY(call.control.named_snapshots.take(call.principal, call.sandbox_id(), body.name, body.memory));
  return reply_json(call, 201, snapshot_view(label));
}

Status list_snapshots(Call& call) {
  Pager pager = TRY(Pager::requested(call, Pager::Order::descending));
  const std::optional<std::string> sandbox_id = call.query("sandboxID");
  for (const snapshots::SnapshotRecord& snapshot :
       TRY(call.control.named_snapshots.list(call.principal, call.query("name")))) {
    if (sandbox_id && machines::full_id(*sandbox_id) != snapshot.sandbox_id) continue;
    // A checkpoint from the native API has no tag, and others may have its label.
    pager.add(snapshot.id, snapshot_view(snapshot.label->contains(':') ? *snapshot.label : snapshot.id));
  }
  return pager.reply(call);
}

}  // namespace

void add_snapshot_routes(Routes& routes) {
  routes.add("POST", "/sandboxes/{sandbox_id}/snapshots", {Access::write, On::runner, take_snapshot});
  routes.add("GET", "/snapshots", {Access::list, On::any_node, list_snapshots});
}

}  // namespace space::api::e2b

#include "cli/admin/backup.h"

#include "backup/backup.h"
#include "base/ids.h"
#include "base/undo.h"
#include "cli/admin/commands.h"
#include "cli/admin/table.h"
#include "cli/load_settings.h"
#include "cli/output.h"
#include "launcher/data_folder.h"
#include "server/store.h"

namespace space::cli {
namespace {

Result<int> back_up(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  const std::string path = arguments.text("FILE");
  if (path == "-") {
    TRY(download_backup(api, STDOUT_FILENO));
    return 0;
  }
  // An earlier backup of that name stays until this one is whole.
  const fs::path draft = new_id(concat(path, ".draft-"));
  const Fd file = TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL));
  const Undo discard([&] { ::unlink(draft.c_str()); });
  const uint64_t size = TRY(download_backup(api, file.get()));
  TRY(sync_path(draft));
  TRY(rename_path(draft, path));
  TRY(sync_path(fs::absolute(path).parent_path()));
  TRY(arguments.json()
          ? print_json(json::object{{"file", to_json(path)}, {"bytes", size}})
          : print_line(concat("wrote ", size / kMiB, " MiB to ", path, ", with the master key")));
  return 0;
}

Result<int> restore_from_backup(const Arguments& arguments) {
  if (::geteuid() != 0) return fail(Code::forbidden, "a restore makes the server's data folder: use sudo");
  const server::Settings settings = TRY(load_settings(arguments));
  const std::string path = arguments.text("FILE");
  const Fd file = TRY(path == "-" ? own(::dup(STDIN_FILENO), "read stdin") : open_file(path, O_RDONLY));
  const launcher::DataFolder data = TRY(launcher::open_data_folder(fs::absolute(settings.data_dir)));
  TRY(launcher::become(data.server));
  const auto objects = TRY(server::open_store(settings, data.folders));
  const uint64_t count =
      TRY(context(backup::restore_backup(file.get(), data.folders.state, *objects), "restore ", path));
  TRY(arguments.json()
          ? print_json(json::object{{"data_dir", to_json(settings.data_dir)}, {"objects", count}})
          : print_line(concat("restored ", count, " objects; start the server on ", settings.data_dir)));
  return 0;
}

}  // namespace

Result<uint64_t> download_backup(Api& api, int into) {
  TRY(api.open({.method = "POST", .target = admin_path("/backup")}, IfAsleep::fail));
  uint64_t size = 0;
  TRY(context(api.read_into([&](std::string_view bytes) {
    size += bytes.size();
    return write_out(into, bytes);
  }),
              "the backup is not whole"));
  return size;
}

std::vector<Command> admin_backup_commands() {
  return {{.name = "backup",
           .summary = "Write all that another machine needs into one file, while sandboxes run on",
           .operands = {{"FILE", "Where to write it, or - for stdout"}},
           .options = client_options(),
           .run = back_up},
          {.name = "restore",
           .summary = "Make a new data folder from a backup (as root), with the settings of serve",
           .operands = {{"FILE", "The backup, or - for stdin"}},
           .options = setting_options(),
           .run = restore_from_backup},
          admin_migrate_command()};
}

}  // namespace space::cli

// `space admin migrate-to`: drains one machine, and pipes its backup into a cluster's database and store.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "backup/migration_target.h"
#include "base/ids.h"
#include "base/undo.h"
#include "cli/admin/backup.h"
#include "cli/admin/table.h"
#include "cli/output.h"
#include "server/store.h"

namespace space::cli {
namespace {

Result<std::unique_ptr<storage::ObjectStore>> open_target_store(const Arguments& arguments) {
  server::Settings settings;
  settings.store = arguments.text("store");
  settings.s3_endpoint = arguments.text("s3-endpoint");
  settings.s3_region = arguments.get("s3-region").value_or(settings.s3_region);
  if (!settings.store.starts_with("s3://"))
    return fail(Code::invalid, "--store must be s3://BUCKET[/PREFIX]");
  return server::open_store(settings, {});
}

Result<backup::MigrationReport> carry_over(const Arguments& arguments, backup::MigrationTarget& target,
                                           const fs::path& key_file) {
  const fs::path scratch = fs::temp_directory_path() / new_id("space-migration-");
  TRY(check(::mkdir(scratch.c_str(), 0700), "make ", scratch));
  const Undo discard([&] { std::ignore = remove_tree(scratch); });

  Api api = TRY(Api::connect(arguments));
  auto ends = TRY(make_pipe());
  // When the reader fails, its error must be shown.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::atomic<bool> has_download_failed = false;
  std::future<Result<uint64_t>> download = std::async(std::launch::async, [&] {
    const Fd into = std::move(ends.second);
    Result<uint64_t> size = download_backup(api, into.get());
    has_download_failed = !size;
    return size;
  });
  // Closed first, so that a download that nobody reads ends.
  const Fd from = std::move(ends.first);
  Result<backup::MigrationReport> report = target.take(from.get(), key_file, scratch);
  if (!report && has_download_failed) TRY(download.get());
  return report;
}

Result<int> migrate_to_cluster(const Arguments& arguments) {
  const std::string url = arguments.get("database").value_or(variable("SPACE_DATABASE").value_or(""));
  if (url.empty()) return fail(Code::invalid, "give the cluster's PostgreSQL with --database");
  const auto objects = TRY(open_target_store(arguments));
  const fs::path key_file = fs::absolute(arguments.get("write-master-key").value_or("master.key"));
  if (!path_exists(key_file)) TRY(check(::access(key_file.parent_path().c_str(), W_OK), "write ", key_file));
  const json::array nodes = TRY(admin_list(arguments, "/nodes"));
  if (nodes.size() != 1 || value_at(nodes.at(0), "/in_cluster") != false)
    return fail(Code::failed_precondition, "this server is part of a cluster already");
  const std::string node(nodes.at(0).at("id").as_string());
  const auto database = TRY(db::Database::open_postgres({.url = url, .connections = 1, .patience = 2min}));
  backup::MigrationTarget target(*database, *objects);
  TRY(target.check_empty());
  // Keys that may only read are found out before any sandbox is suspended.
  TRY(objects->put("migration-probe", "x"));
  TRY(objects->remove("migration-probe"));

  const std::string undrain = concat("`space admin undrain-node ", node, "` lets it run sandboxes again");
  Result<backup::MigrationReport> report = [&]() -> Result<backup::MigrationReport> {
    TRY(admin_call(arguments, "POST", concat("/nodes/", node, ":drain")));
    return carry_over(arguments, target, key_file);
  }();
  if (!report) {
    return fail(report.error().code, report.error().message,
                ". Run this again to go on. This server may be drained: ", undrain);
  }
  if (arguments.json()) {
    TRY(print_json(json::object{{"objects", report->objects},
                                {"rows", report->rows},
                                {"master_key_file", to_json(key_file.string())}}));
    return 0;
  }
  TRY(print_line(concat("copied ", report->objects, " objects and ", report->rows, " rows")));
  TRY(print_line(concat("start the cluster with this database and store, and with ", key_file,
                        " as every server's master_key_file")));
  TRY(print_line(concat("this server is drained, and keeps its own copy: ", undrain)));
  return 0;
}

}  // namespace

Command admin_migrate_command() {
  return {.name = "migrate-to",
          .summary =
              "Suspend this server's sandboxes, and copy all that it has into a cluster that has not started",
          .options = client_options(
              {{"database", "URL", "The cluster's empty PostgreSQL database (or SPACE_DATABASE)"},
               {"store", "LOCATION", "Its empty s3://BUCKET[/PREFIX]"},
               {"s3-endpoint", "URL", "The S3 service; its keys come from the AWS_* variables"},
               {"s3-region", "REGION", "The region that S3 requests are signed for"},
               {"write-master-key", "FILE", "Where to write the master key (default: master.key)"}}),
          .run = migrate_to_cluster};
}

}  // namespace space::cli

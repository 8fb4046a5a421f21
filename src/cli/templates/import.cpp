#include "base/digest.h"
#include "base/tasks.h"
#include "cli/option_values.h"
#include "cli/output.h"
#include "cli/tar.h"
#include "cli/templates/builds.h"
#include "templates/image/registries.h"

namespace space::cli {
namespace {

constexpr size_t kMostImportJobs = 64;
constexpr size_t kImageListBytes = 16 * kMiB;

struct ImageSource {
  std::string text;       // As it was written.
  fs::path path;          // Empty for one in a registry.
  std::string reference;  // In the registry, or within the archive.
  std::vector<std::string> names;
};

bool is_local_image(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) || path_exists(path / "oci-layout");
}

// A file named as a bare image is, such as "python", does not hide that image.
Result<ImageSource> find_source(const std::string& text, const fs::path& folder) {
  std::string_view rest = text;
  for (const std::string_view transport : {"docker-archive:", "oci-archive:", "oci:"}) {
    if (rest.starts_with(transport)) rest.remove_prefix(transport.size());
  }
  const std::string_view file = is_local_image(folder / rest) ? rest : rest.substr(0, rest.find(':'));
  const bool must_be_local = rest.size() < text.size() || file.starts_with('/') || file.starts_with('.') ||
                             file.ends_with(".tar") || file.ends_with(".tar.gz") || file.ends_with(".tgz");
  if (path_exists(folder / file / "oci-layout") ||
      (is_local_image(folder / file) && (must_be_local || file.contains('.')))) {
    return ImageSource{text, folder / file, std::string(rest.substr(std::min(rest.size(), file.size() + 1)))};
  }
  if (must_be_local) return fail(Code::not_found, file, " is neither an archive nor an OCI layout's folder");
  const templates::ImageReference image = TRY(templates::ImageReference::parse(text));
  return ImageSource{.text = text, .reference = image.text};
}

// registry.example.com/team/app:1.0 is app:1.0, and ./my-app.tar.gz is my-app.
std::string usual_name(const ImageSource& source) {
  if (source.path.empty() || source.reference.contains(':')) {
    const std::string image = source.reference.substr(0, source.reference.find('@'));
    return image.substr(image.rfind('/') + 1);
  }
  std::error_code ignored;
  std::string name = to_lower(fs::canonical(source.path, ignored).filename().native());
  name = name.substr(0, std::min(name.find(".tar"), name.find(".tgz")));
  return source.reference.empty() ? name : concat(name, ':', source.reference);
}

std::string with_tag(const std::string& name) {
  return name.contains(':') ? name : concat(name, ":latest");
}

// Each line is an image and, after spaces, may be a name for it. Paths start at the list's own folder.
Result<std::vector<ImageSource>> read_image_list(const std::string& file) {
  std::string text = TRY(read_file_or_stdin(file, kImageListBytes));
  std::ranges::replace(text, '\t', ' ');
  std::vector<ImageSource> sources;
  size_t number = 0;
  for (const std::string_view whole_line : split(text, '\n')) {
    const std::string place = concat(file, ", line ", ++number);
    const std::string_view line = trim(whole_line.substr(0, whole_line.find('#')));
    if (line.empty()) continue;
    const std::string_view image = line.substr(0, line.find(' '));
    const std::string_view name = trim(line.substr(image.size()));
    if (name.contains(' ')) return fail(Code::invalid, place, ": a line is IMAGE, or IMAGE and NAME[:TAG]");
    ImageSource source = TRY(context(find_source(std::string(image), fs::path(file).parent_path()), place));
    source.names = {name.empty() ? usual_name(source) : std::string(name)};
    sources.push_back(std::move(source));
  }
  if (sources.empty()) return fail(Code::invalid, file, " lists no image");
  return sources;
}

Result<std::vector<ImageSource>> sources_from(const Arguments& arguments) {
  const std::optional<std::string> list = arguments.get("list");
  if (list.has_value() == arguments.get("IMAGE").has_value())
    return fail(Code::invalid, "give an image, or --list FILE");
  if (!list) {
    ImageSource source = TRY(find_source(arguments.text("IMAGE"), ""));
    source.names = arguments.get("template") ? arguments.all("template") : std::vector{usual_name(source)};
    return std::vector{source};
  }
  if (arguments.get("template") || arguments.get("alias"))
    return fail(Code::invalid, "-t and --alias are for one image; in a list, a name follows its image");
  std::vector<ImageSource> sources;
  std::map<std::string, std::string> images;
  std::set<std::string> registries;
  for (ImageSource& source : TRY(read_image_list(*list))) {
    const auto [earlier, is_new] = images.emplace(with_tag(source.names[0]), source.text);
    if (earlier->second != source.text) {
      return fail(Code::invalid, earlier->second, " and ", source.text, " would both be ", earlier->first,
                  ": write a name after one of them");
    }
    if (source.path.empty())
      registries.insert(TRY(templates::ImageReference::parse(source.reference)).registry);
    if (is_new) sources.push_back(std::move(source));
  }
  if (registries.size() > 1 && arguments.get("username") && !arguments.get("registry"))
    return fail(Code::invalid, "the list names several registries: say with --registry which gets the login");
  return sources;
}

// An archive or a layout is known by the hash that it is uploaded under.
Result<templates::BuildBase> base_of(const ImageSource& source) {
  templates::BuildBase base{.reference = source.reference, .label = concat("import ", source.text)};
  if (source.path.empty()) return base;
  base.kind = templates::BaseKind::archive;
  base.member = source.reference;
  if (path_exists(source.path / "oci-layout")) {
    // Blobs are named by their contents.
    const std::string blobs = join(TRY(list_folder(source.path / "blobs/sha256")), " ");
    base.reference = to_hex(sha256(concat(TRY(read_file(source.path / "index.json")), blobs)));
  } else {
    base.reference = TRY(digest_of_file(source.path));
  }
  return base;
}

Result<json::object> import_one(Api& api, const BuildOptions& options, const ImageSource& source,
                                const templates::BuildBase& base,
                                const std::function<void(std::string_view)>& show) {
  const auto produce = [&](const ByteSink& sink) -> Status {
    if (path_exists(source.path / "oci-layout")) return pack_folder(source.path, sink);
    return copy_from(TRY(open_file(source.path, O_RDONLY)).get(), sink);
  };
  if (!source.path.empty()) TRY(upload_archive(api, base.reference, produce));
  return run_build(api, TRY(options.body(source.names, {.stages = {{.from = base}}})), show);
}

// One that the template's name already stands for is left alone, so the same list can be run until all is
// there.
Result<json::object> import_listed(const Api& first, const BuildOptions& options, const ImageSource& source,
                                   const Arguments& arguments) {
  if (builds_are_cancelled()) return fail(Code::conflict, "it was cancelled");
  Api api = TRY(first.another());
  const templates::BuildBase base = TRY(base_of(source));
  const Result<json::value> known = api.get(template_path(with_tag(source.names[0])));
  if (known && value_at(*known, "/shared") == arguments.flag("shared") && !arguments.flag("refresh") &&
      text_at(*known, "/variants/0/source") == templates::source_of(base))
    return json::object{{"state", "present"}, {"digest", text_at(*known, "/variants/0/content_hash")}};
  const json::object build = TRY(import_one(api, options, source, base, [](std::string_view) {}));
  return json::object{{"state", "imported"}, {"digest", build.at("digest")}};
}

Status import_list(const Api& api, const BuildOptions& options, const std::vector<ImageSource>& sources,
                   const Arguments& arguments) {
  const size_t jobs = parse_integer<size_t>(arguments.get("jobs").value_or("4")).value_or(0);
  if (jobs == 0 || jobs > kMostImportJobs)
    return fail(Code::invalid, "--jobs must be from 1 to ", kMostImportJobs);
  json::array outcomes(sources.size());
  std::mutex reporting;
  size_t done = 0;
  size_t failed = 0;
  in_parallel(sources.size(), jobs, [&](size_t index) {
    const ImageSource& source = sources[index];
    const Result<json::object> imported = import_listed(api, options, source, arguments);
    json::object outcome = imported ? *imported : json::object{{"state", "failed"}};
    outcome["image"] = source.text;
    outcome["template"] = source.names[0];
    const std::scoped_lock lock(reporting);
    say('[', ++done, '/', sources.size(), "] ", source.names[0], ": ",
        imported ? text_at(outcome, "/state") : imported.error().message);
    if (imported && !arguments.json()) (void)print_line(source.names[0]);
    if (!imported) outcome["error"] = imported.error().message;
    failed += imported ? 0 : 1;
    outcomes[index] = std::move(outcome);
  });
  if (arguments.json()) TRY(print_json(outcomes));
  if (failed == 0) return {};
  return fail(Code::invalid, failed, " of ", sources.size(),
              " imports failed; the same command tries only those again");
}

Status import_images(const Arguments& arguments) {
  TRY(check_stdin_has_one_reader(arguments));
  const std::vector<ImageSource> sources = TRY(sources_from(arguments));
  const BuildOptions options = TRY(BuildOptions::from(arguments));
  Api api = TRY(Api::connect(arguments));
  if (arguments.get("list")) return import_list(api, options, sources, arguments);
  const templates::BuildBase base = TRY(base_of(sources[0]));
  const json::object build =
      TRY(import_one(api, options, sources[0], base, [](std::string_view line) { say(printable(line)); }));
  return arguments.json() ? print_json(build) : print_line(sources[0].names[0]);
}

}  // namespace

CommandSpec template_import_command() {
  std::vector<Option> options = BuildOptions::options();
  std::erase_if(options, [](const Option& option) { return option.name == "no-cache"; });
  options.insert(options.end(), {{"list", "FILE", "Import each line's IMAGE [NAME[:TAG]]; - is stdin"},
                                 {"jobs", "N", "How many of a list at once [4]", 'j'},
                                 {"refresh", "", "Import those of a list that are already there too"}});
  return {.name = "import",
          .summary = "Make a template of an OCI image, and print its name",
          .operands = {{"IMAGE",
                        "An image in a registry, or a `docker save` archive or OCI layout as PATH[:NAME]",
                        Operand::Count::optional}},
          .options = client_options(options),
          .run = import_images};
}

}  // namespace space::cli

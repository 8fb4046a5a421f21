#include "base/files.h"
#include "base/testing.h"
#include "base/undo.h"
#include "cli/api.h"
#include "cli/option_values.h"
#include "cli/output.h"

namespace space::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using testing::FailsWith;
using testing::must;

// Nothing if the words are refused.
std::optional<Arguments> parse(CommandSpec command, std::vector<std::string> words) {
  std::optional<Arguments> parsed;
  command.name = "test";
  command.run = [&](const Arguments& arguments) {
    parsed = arguments;
    return 0;
  };
  run_command_line(command, std::move(words));
  return parsed;
}

std::optional<Arguments> parse_exec(std::vector<std::string> words) {
  return parse({.operands = {{"ID", ""}, {"COMMAND", "", Operand::Count::command}},
                .options = {{"interactive", "", "", 'i'}, {"env", "K=V", "", 'e'}}},
               std::move(words));
}

auto with_variable(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), 1);
  return Undo([name] { ::unsetenv(name); });
}

TEST(CommandLine, PassesAGuestsCommandWordForWord) {
  const std::vector<std::string> command{"git", "-e", "[a,b]", "++", "--", "", "%%", "--help", "--env="};
  for (std::vector<std::string> words : std::vector<std::vector<std::string>>{
           {"-ie", "A=[1,2]", "box"}, {"box", "-i", "--env", "A=[1,2]", "--"}, {"-ieA=[1,2]", "box", "--"}}) {
    words.insert(words.end(), command.begin(), command.end());
    const Arguments arguments = parse_exec(words).value();
    EXPECT_THAT(arguments.all("COMMAND"), ElementsAreArray(command));
    EXPECT_THAT(arguments.all("env"), ElementsAre("A=[1,2]"));
    EXPECT_EQ(arguments.text("ID"), "box");
    EXPECT_TRUE(arguments.flag("interactive"));
    EXPECT_FALSE(arguments.json());
  }
}

TEST(CommandLine, TakesAListOfNamesAsTyped) {
  const CommandSpec command{.operands = {{"NAME", "", Operand::Count::many}}};
  const Arguments arguments = parse(command, {"a", "--json", "[b,c]", "--", "-d"}).value();
  EXPECT_THAT(arguments.all("NAME"), ElementsAre("a", "[b,c]", "-d"));
  EXPECT_TRUE(arguments.json());
  EXPECT_FALSE(parse(command, {"--json"}));
}

TEST(CommandLine, RefusesWrongUsage) {
  EXPECT_FALSE(parse_exec({"box"}));
  EXPECT_FALSE(parse_exec({"--", "ls"}));
  EXPECT_FALSE(parse_exec({"--unknown", "box", "ls"}));
}

TEST(Sizes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"1536", "1536m", "1536 MiB", "1.5G", "1.5gb", "1.5Gi"})
    EXPECT_EQ(must(parse_mib(text)), 1536);
  for (const char* text : {"", "G", "-1", "0", "1,5G", "nan", "inf", "5x", "99999999999G"}) {
    EXPECT_THAT(parse_mib(text), FailsWith(Code::invalid, "not a size")) << text;
  }
}

class LoadSettings : public ::testing::Test {
 protected:
  Result<server::Settings> load(std::string_view file, std::vector<std::string> words = {}) {
    const fs::path path = folder_.path() / "config.toml";
    must(write_file(path, file));
    words.push_back(concat("--config=", path));
    return load_settings(parse({.options = setting_options()}, std::move(words)).value());
  }

 private:
  testing::TempFolder folder_;
};

TEST_F(LoadSettings, FlagsBeatVariablesWhichBeatTheFile) {
  const auto domain = with_variable("SPACE_DOMAIN", "variable");
  const auto role = with_variable("SPACE_ROLE", "variable");
  const server::Settings settings =
      must(load("domain='file'\nrole='file'\npublic_url='file'\nqemu='file'\nmemory_overcommit=3",
                {"--qemu=", "--domain", "flag", "--min-free-disk-mib=7"}));
  EXPECT_EQ(settings.domain, "flag");
  EXPECT_EQ(settings.role, "variable");
  EXPECT_EQ(settings.public_url, "file");
  EXPECT_EQ(settings.qemu, "");
  EXPECT_EQ(settings.memory_overcommit, 3);
  EXPECT_EQ(settings.min_free_disk_mib, 7);
}

TEST_F(LoadSettings, AFileSavedOnWindowsReadsTheSame) {
  const server::Settings settings =
      must(load("\xEF\xBB\xBF"
                "domain = \"a.test\"\r\n# note\r\nmemory_overcommit = 1.5\r\n"));
  EXPECT_EQ(settings.domain, "a.test");
  EXPECT_EQ(settings.memory_overcommit, 1.5);
}

TEST_F(LoadSettings, AMistakeIsNamed) {
  EXPECT_THAT(load("\nlisen = 'x'"), FailsWith(Code::invalid, "line 2: unknown setting 'lisen'"));
  EXPECT_THAT(load("listen = "), FailsWith(Code::invalid, "line 1"));
  EXPECT_THAT(load(std::string("\xFF\xFEl\0", 4)), FailsWith(Code::invalid, "UTF-8"));
  EXPECT_THAT(load("listen = 8080"), FailsWith(Code::unprocessable, "listen"));
  EXPECT_THAT(load("memory_overcommit = nan"), FailsWith(Code::invalid, "memory_overcommit"));
  EXPECT_THAT(load("", {"--min-free-disk-mib=-1"}), FailsWith(Code::unprocessable, "--min-free-disk-mib"));
}

TEST(Connections, AStoredKeyGoesOnlyToItsOwnServer) {
  const testing::TempFolder folder;
  const server::Connection stored{
      .api_url = "http://127.0.0.1:1", .data_plane_url = "http://127.0.0.1:2", .token = "key"};
  must(write_file(folder.path() / server::kConnectionFile, encode_json(stored)));
  const auto no_token = with_variable("SPACE_API_TOKEN", "");
  const auto find = [&](const std::string& url) {
    return find_connection(Arguments({{"data-dir", {folder.path()}}, {"api-url", {url}}}));
  };
  EXPECT_EQ(must(find("http://127.0.0.1:1/")).token, "key");
  EXPECT_THAT(find("http://127.0.0.1:3"), FailsWith(Code::unauthorized, "SPACE_API_TOKEN"));
}

}  // namespace
}  // namespace space::cli

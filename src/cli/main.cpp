#include <filesystem>

#include "cli/commands.h"

int main(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  // SPACE's name for the operator's commands.
  if (std::filesystem::path(argv[0]).filename() == "space-admin-cli") words.insert(words.begin(), "admin");
  return space::cli::run_command_line(space::cli::space_command(), std::move(words));
}

#include "cli/commands.h"

int main(int argc, char** argv) {
  return space::cli::run_command_line(space::cli::space_command(), {argv + 1, argv + argc});
}

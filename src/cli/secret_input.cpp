#include "cli/secret_input.h"

#include <termios.h>

#include <iostream>

#include "base/undo.h"
#include "base/user_text.h"
#include "gateway/limits.h"

namespace space::cli {

Result<std::string> read_secret_input(std::string_view what) {
  termios shown{};
  if (::tcgetattr(STDIN_FILENO, &shown) < 0)
    return context(read_user_text(STDIN_FILENO, 2 * limits::kSecretBytes), "the ", what);
  termios hidden = shown;
  hidden.c_lflag = (hidden.c_lflag & ~ECHO) | ECHONL;
  TRY(check(::tcsetattr(STDIN_FILENO, TCSAFLUSH, &hidden), "hide what is typed"));
  const Undo show_again([&] { ::tcsetattr(STDIN_FILENO, TCSANOW, &shown); });
  std::cerr << "Enter the " << what << ": ";
  std::string line;
  std::getline(std::cin, line);
  return line;
}

}  // namespace space::cli

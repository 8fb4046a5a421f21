// This program's own terminal and signals.
#pragma once

#include <termios.h>

#include <functional>
#include <thread>

#include "base/fd.h"
#include "base/json.h"
#include "base/result.h"

namespace space::cli {

// {cols, rows}; 80 by 24 if there is no terminal.
json::object terminal_size();

// While it lives, every key on stdin is passed on as typed, Ctrl-C too. Does nothing without a terminal.
class RawTerminal {
 public:
  RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() { restore(); }

  // Also for an exit that runs no destructors. Safe from any thread.
  static void restore();
};

// A thread that waits for input on a descriptor, and that its owner can stop in the middle of the wait.
class InputThread {
 public:
  // Waits, and says whether to go on: false once the owner is being dropped.
  using Wait = std::function<bool(int descriptor, Deadline deadline)>;

  explicit InputThread(std::function<void(const Wait&)> work);
  ~InputThread();

 private:
  Fd stop_;
  std::jthread thread_;
};

// Keeps the signals that a user sends from ending the program, and gives a signalfd for them. Call it before
// any thread starts.
Result<Fd> catch_signals();
// 0 if none is waiting.
int next_signal(const Fd& signals);

// All of stdin or, at a terminal, one line that is not shown. Never an argument, which other users and the
// shell's history can see.
Result<std::string> read_secret_input(std::string_view what);

}  // namespace space::cli

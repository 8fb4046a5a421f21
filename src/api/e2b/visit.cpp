#include "api/e2b/visit.h"

#include "api/error_details.h"
#include "control/rules.h"

namespace space::api::e2b {

Result<std::string> Visit::path(const std::string& given) const {
  if (given.empty()) return sandbox->record().origin.default_cwd;
  TRY(control::check_path("path", given));
  return given;
}

bool Visit::finds_it_gone(const Error& error) const {
  return detail_of(error, "reason") == "sandbox_not_running" ||
         (error.code == Code::unavailable && sandbox->state() != node::State::running);
}

}  // namespace space::api::e2b

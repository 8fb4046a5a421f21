#include "api/e2b/visit.h"

#include "api/error_details.h"
#include "sandboxes/requests/rules.h"

namespace space::api::e2b {

Result<std::string> Visit::path(const std::string& given) const {
  if (given.empty()) return sandbox->record().origin.default_cwd;
  TRY(sandboxes::check_path("path", given));
  return given;
}

bool Visit::finds_it_gone(const Error& error) const {
  return detail_of(error, "reason") == "sandbox_not_running" ||
         (error.code == Code::unavailable && sandbox->state() != sandboxes::State::running);
}

}  // namespace space::api::e2b

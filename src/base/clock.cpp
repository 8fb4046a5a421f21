#include "base/clock.h"

#include <array>
#include <cmath>
#include <ctime>

namespace space {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string three_digits(int64_t number) {
  return std::to_string(1000 + number).substr(1);
}

}  // namespace

std::string to_rfc3339(Timestamp time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const time_t seconds = whole.time_since_epoch().count();
  tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 48> text{};
  const size_t size = strftime(text.data(), text.size(), "%FT%T", &parts);
  return concat(std::string_view(text.data(), size), '.', three_digits((time - whole).count()), 'Z');
}

Result<Timestamp> parse_rfc3339(std::string_view text) {
  const auto malformed = [&] {
    return fail(Code::invalid, "'", text.substr(0, 64), "' is not a time such as 2030-01-31T12:00:00Z");
  };
  const std::string terminated(text);
  tm parts{};
  const char* rest = strptime(terminated.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return malformed();
  // timegm would turn 31 February into a day of March.
  const std::chrono::year_month_day date =
      std::chrono::year(1900 + parts.tm_year) / (parts.tm_mon + 1) / parts.tm_mday;
  if (!date.ok()) return malformed();
  Timestamp time{std::chrono::seconds(timegm(&parts))};
  if (*rest == '.') {
    int64_t weight = 100;
    for (++rest; kDigits.contains(*rest); ++rest, weight /= 10) time += Duration((*rest - '0') * weight);
  }
  if (strptime(rest, "%z", &parts) != terminated.c_str() + terminated.size()) return malformed();
  return time - std::chrono::seconds(parts.tm_gmtoff);
}

Result<Duration> parse_duration(std::string_view text) {
  const auto malformed = [&] {
    return fail(Code::invalid, "'", text.substr(0, 32), "' is not a duration such as 30s, 1.5m, 6h or 2d");
  };
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array<double, 4> kMilliseconds = {1e3, 60e3, 3600e3, 86400e3};
  if (text.size() < 2 || text.size() > 24 || !kUnits.contains(text.back())) return malformed();
  const size_t integer_digits = text.find_first_not_of(kDigits);
  if (integer_digits == 0 || integer_digits > 9) return malformed();
  double amount = 0;
  const auto parsed = std::from_chars(text.begin(), text.end() - 1, amount, std::chars_format::fixed);
  if (parsed.ptr != text.end() - 1 || amount <= 0) return malformed();
  // The small subtraction keeps 1.1 s from becoming 1101 ms.
  const double exact = (amount * kMilliseconds.at(kUnits.find(text.back()))) - 1e-6;
  return std::max(1ms, Duration(static_cast<int64_t>(std::ceil(exact))));
}

std::string format_duration(Duration duration) {
  const int64_t rest = duration.count() % 1000;
  std::string fraction = rest == 0 ? "" : concat('.', three_digits(rest));
  while (fraction.ends_with('0')) fraction.pop_back();
  return concat(duration.count() / 1000, fraction, 's');
}

}  // namespace space

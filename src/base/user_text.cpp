#include "base/user_text.h"

#include "base/byte_order_mark.h"

namespace space {

Result<std::string> read_user_text(int descriptor, size_t limit) {
  const std::string text = TRY(read_all(descriptor, limit));
  if (text.contains('\0')) return fail(Code::invalid, "this is not UTF-8 text; save the file as UTF-8");
  return std::string(without_byte_order_mark(text));
}

Result<std::string> read_user_file(const fs::path& path, size_t limit) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  return context(read_user_text(file.get(), limit), path);
}

}  // namespace space

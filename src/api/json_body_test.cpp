#include "api/bodies.h"

#include <gmock/gmock.h>

namespace space::api {
namespace {

// The parser's own stack is counted with the value.
class Counting final : public json::memory_resource {
 public:
  size_t peak = 0;

 private:
  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    peak = std::max(peak, held_ += bytes);
    return ::operator new(bytes);
  }
  void do_deallocate(void* block, size_t bytes, size_t /*alignment*/) override {
    held_ -= bytes;
    ::operator delete(block);
  }
  bool do_is_equal(const json::memory_resource& other) const noexcept override { return this == &other; }

  size_t held_ = 0;
};

TEST(JsonBody, TheEstimateCoversWhatParsingTakes) {
  for (const std::string_view element : {"0", "[]", "[[[[0]]]]", "{}", R"({"":0})", R"("\"")", R"("\\")",
                                         R"("a string too long to be kept inline")"}) {
    std::string text = "[0";
    while (text.size() < 300'000) text += concat(',', element);
    text += ']';
    Counting memory;
    json::parser parser(&memory);
    parser.reset(&memory);
    parser.write(text);
    EXPECT_GE(parsed_size_of(text), memory.peak) << element;
  }
}

TEST(JsonBody, WhatAStringHoldsIsOnlyText) {
  const std::string text = concat(R"("\")", std::string(1000, '{'), '"');
  EXPECT_EQ(parsed_size_of(text), 3 * text.size());
}

}  // namespace
}  // namespace space::api

// Finds the pages of one file among the chunks of another. A VM's page cache holds copies of its disk's
// blocks, in an order and at offsets that no cutting into chunks would match.
#pragma once

#include <deque>

#include "storage/chunk.h"

namespace space::storage {

// All notes come before finish(), and all searches after it. Each is safe from any thread.
class PageFinder {
 public:
  // A chunk that is stored whole.
  void note(std::string_view chunk, const Ref& ref);
  void finish();

  std::optional<Piece> find(std::string_view page) const;

 private:
  using Tag = std::array<uint64_t, 2>;
  struct Page {
    Tag tag{};
    uint32_t chunk = 0;  // Among `chunks_`.
    uint8_t number = 0;
  };

  static Tag tag_of(std::string_view page);

  std::mutex mutex_;
  std::deque<Ref> chunks_;
  std::vector<Page> pages_;
};

}  // namespace space::storage

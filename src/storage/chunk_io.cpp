#include "storage/chunk_io.h"

#include <algorithm>

#include "base/limits.h"
#include "storage/envelope.h"

namespace space::storage {
namespace {

// Reading this much in vain costs less than another request.
constexpr uint32_t kGapBytes = 256 * kKiB;

}  // namespace

Status check_not_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) return fail(Code::conflict, "it was cancelled");
  return {};
}

ChunkReader::ChunkReader(ChunkStore& store, std::stop_token stop, OnDamage on_damage)
    : store_(store), stop_(std::move(stop)), on_damage_(std::move(on_damage)), codec_(store.keys()) {}

Status ChunkReader::add_wanted(const Ref& ref, size_t position, std::vector<Wanted>& wanted,
                               std::set<std::string>& searched) {
  Result<Location> at = store_.locate(ref);
  if (!at && is_damage(at.error()) && !searched.contains(ref.domain)) {
    at = store_.search(ref);
    if (!at) searched.insert(ref.domain);
  }
  if (!at) return tolerate(ref, at.error());
  wanted.push_back({.ref = &ref, .position = position, .at = std::move(*at)});
  return {};
}

Status ChunkReader::read(std::span<const Ref> refs, const OnChunk& on_chunk) {
  return read_by_request(refs, [&] { return Taker{on_chunk}; });
}

Status ChunkReader::read_by_request(std::span<const Ref> refs, const std::function<Taker()>& new_taker) {
  std::vector<Wanted> wanted;
  std::set<std::string> searched;
  for (size_t i = 0; i < refs.size(); ++i) TRY(add_wanted(refs[i], i, wanted, searched));
  const auto apart = [](const Wanted& left, const Wanted& right) {
    return left.at.pack != right.at.pack || right.at.offset > left.at.offset + left.at.length + kGapBytes;
  };
  while (!wanted.empty()) {
    std::ranges::sort(wanted, {}, [](const Wanted& one) {
      return std::tuple(one.at.pack.get(), one.at.offset, one.position);
    });
    std::vector<std::span<const Wanted>> runs;
    for (auto first = wanted.begin(); first != wanted.end();) {
      auto end = std::adjacent_find(first, wanted.end(), apart);
      if (end != wanted.end()) ++end;
      runs.emplace_back(std::exchange(first, end), end);
    }
    std::vector<std::vector<Wanted>> moved(runs.size());
    TRY(store_.share_out(runs.size(), on_damage_ ? 1 : runs.size(),
                         [&](size_t i) { return read_run(runs[i], new_taker(), moved[i]); }));
    wanted.clear();
    for (std::vector<Wanted>& some : moved) std::ranges::move(some, std::back_inserter(wanted));
  }
  return {};
}

Status ChunkReader::read_run(std::span<const Wanted> run, const Taker& taker, std::vector<Wanted>& moved) {
  TRY(check_not_stopped(stop_));
  const Location& first = run.front().at;
  const Location& last = run.back().at;
  const std::string& pack = first.pack->name;
  const auto range = store_.objects().get(pack, first.offset, last.offset + last.length - first.offset);
  if (!range && range.error().code != Code::not_found) return Failure(range.error());
  if (!range) {
    store_.note_gone({pack});
    std::set<std::string> searched;
    for (const Wanted& wanted : run) TRY(add_wanted(*wanted.ref, wanted.position, moved, searched));
    return {};
  }

  Result<std::string> plain;
  std::optional<uint32_t> opened;
  for (const Wanted& wanted : run) {
    const size_t start = std::min<size_t>(wanted.at.offset - first.offset, range->size());
    if (std::exchange(opened, wanted.at.offset) != wanted.at.offset)
      plain = open(wanted, std::string_view(*range).substr(start, wanted.at.length));
    TRY(plain ? taker.take(wanted.position, *plain) : tolerate(*wanted.ref, plain.error()));
  }
  return taker.finish();
}

Result<std::string> ChunkReader::open(const Wanted& wanted, std::string_view stored) {
  const Pack& pack = *wanted.at.pack;
  const ChunkKey* key = TRY(codec_.key_of(pack.sealing));
  Result<std::string> plain = ChunkCodec::decode(*key, wanted.ref->id, stored);
  if (plain) return plain;
  store_.report_damage(pack.name);
  return damaged(pack.name, concat("chunk ", to_hex(wanted.ref->id.view()), ": ", plain.error().message));
}

Status ChunkReader::tolerate(const Ref& ref, const Error& error) {
  if (!on_damage_ || !is_damage(error)) return Failure(error);
  on_damage_(ref, error);
  return {};
}

Status PackWriter::add(std::span<const EncodedChunk> chunks) {
  std::vector<PackBuilder> full;
  std::unique_lock lock(mutex_);
  for (const EncodedChunk& chunk : chunks) {
    auto pack = open_.find(*chunk.sealing);
    if (pack == open_.end()) {
      if (spare_room_.empty()) spare_room_.emplace_back();
      pack = open_.try_emplace(*chunk.sealing, *chunk.sealing, std::move(spare_room_.back())).first;
      spare_room_.pop_back();
    }
    pack->second.add(chunk.id, chunk.stored);
    if (pack->second.is_full()) full.push_back(std::move(open_.extract(pack).mapped()));
  }
  lock.unlock();
  for (PackBuilder& pack : full) TRY(upload(std::move(pack)));
  return {};
}

Status PackWriter::flush() {
  std::vector<PackBuilder> rest;
  for (auto& [sealing, pack] : std::exchange(open_, {})) rest.push_back(std::move(pack));
  return store_.share_out(rest.size(), rest.size(), [&](size_t i) { return upload(std::move(rest[i])); });
}

Status PackWriter::upload(PackBuilder pack) {
  written_bytes_ += TRY(store_.upload(pack));
  ++written_packs_;
  const std::scoped_lock lock(mutex_);
  spare_room_.push_back(std::move(pack).take_room());
  return {};
}

}  // namespace space::storage

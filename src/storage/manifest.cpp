#include "storage/manifest.h"

#include <algorithm>

#include "storage/envelope.h"

namespace space::storage {
namespace {

constexpr std::string_view kManifestMagic = "SPRT";
// In the place of a child's domain. A node has at most 160 of those.
constexpr uint8_t kPatchworkMark = 255;
// A batch of the lowest nodes covers 512 MiB.
constexpr size_t kBatchNodes = 1024;

// A node that could not be read, with a reader that tolerates damage, counts as empty.
Result<std::vector<Place>> children_of(ChunkReader& reader, std::span<const Place> parents, int level) {
  std::vector<Place> children(parents.size() * kFanOut);
  std::vector<Ref> refs;
  std::vector<std::pair<size_t, Ref Place::*>> slots;
  for (size_t i = 0; i < parents.size(); ++i) {
    for (size_t k = 0; k < kFanOut; ++k) {
      children[(i * kFanOut) + k].offset = parents[i].offset + (k * span_of(level - 1));
    }
    for (const auto side : {&Place::ref, &Place::other}) {
      if ((parents[i].*side).is_hole()) continue;
      refs.push_back(parents[i].*side);
      slots.emplace_back(i * kFanOut, side);
    }
  }
  TRY(reader.read(refs, [&](size_t position, std::string_view bytes) -> Status {
    Node node = TRY(decode_node(bytes, level));
    const auto [first, side] = slots[position];
    for (size_t k = 0; k < kFanOut; ++k) children[first + k].*side = std::move(node[k]);
    return {};
  }));
  return children;
}

// Pieces that follow each other in one chunk make one part.
std::vector<Place> with_patchworks_in_parts(std::vector<Place> places) {
  std::vector<Place> parts;
  for (Place& place : places) {
    if (place.ref == place.other) continue;
    if (place.ref.pieces.empty()) {
      parts.push_back(std::move(place));
      continue;
    }
    for (uint64_t offset = place.offset; const Piece& piece : place.ref.pieces) {
      Place part{.offset = offset,
                 .ref = {piece.domain, piece.id},
                 .from = static_cast<uint32_t>(piece.page * kPieceBytes),
                 .length = kPieceBytes};
      Place* last = offset == place.offset || parts.empty() ? nullptr : &parts.back();
      if (last != nullptr && last->ref == part.ref && last->offset + last->length == offset &&
          last->from + last->length == part.from) {
        last->length += kPieceBytes;
      } else if (!part.ref.is_hole() || !place.other.is_hole()) {
        parts.push_back(std::move(part));
      }
      offset += kPieceBytes;
    }
  }
  return parts;
}

Status walk_level(ChunkReader& reader, std::vector<Place> places, int level, const Walk& visit) {
  if (level == 0 && !visit.keeps_patchworks_whole) places = with_patchworks_in_parts(std::move(places));
  std::vector<Place> entered;
  for (Place& place : places) {
    if (place.length == 0 && place.ref == place.other) continue;
    if (TRY(visit.enter(place, level)) && !place.ref.is_hole()) entered.push_back(std::move(place));
  }
  places = std::vector<Place>();
  if (level == 0) return visit.chunks ? visit.chunks(entered) : Status();
  for (size_t first = 0; first < entered.size(); first += kBatchNodes) {
    const auto batch = std::span(entered).subspan(first, std::min(kBatchNodes, entered.size() - first));
    std::vector<Place> children = TRY(children_of(reader, batch, level));
    TRY(walk_level(reader, std::move(children), level - 1, visit));
  }
  return {};
}

Secret metadata_key(const DataKey& key, std::string_view id) {
  return derive_key(key.secret, concat("metadata/", id));
}

}  // namespace

std::string encode_node(const Node& node, int level) {
  std::vector<std::string_view> domains;
  std::string children;
  const auto put_chunk = [&](std::string_view domain, const ChunkId& id) {
    if (domain.empty()) return put_number<uint8_t>(children, 0);
    const size_t known = std::ranges::find(domains, domain) - domains.begin();
    if (known == domains.size()) domains.push_back(domain);
    put_number<uint8_t>(children, known + 1);
    children += id.view();
  };
  for (const Ref& child : node) {
    if (!child.pieces.empty()) put_number(children, kPatchworkMark);
    put_chunk(child.domain, child.id);
    for (const Piece& piece : child.pieces) {
      put_chunk(piece.domain, piece.id);
      put_number(children, piece.page);
    }
  }
  std::string out;
  put_number<uint8_t>(out, level);
  put_number<uint8_t>(out, domains.size());
  for (const std::string_view domain : domains) put_text(out, domain);
  return out + children;
}

Result<Node> decode_node(std::string_view bytes, int level) {
  Decoder in(bytes);
  bool valid = in.number<uint8_t>() == level;
  std::vector<std::string_view> domains(in.number<uint8_t>());
  for (std::string_view& domain : domains) domain = in.text();
  const auto read_chunk = [&](size_t number, auto& into) {
    valid = valid && number <= domains.size();
    if (!valid || number == 0) return;
    into.domain = domains[number - 1];
    into.id = ChunkId::from(in.bytes(ChunkId::kBytes));
  };
  Node node;
  for (Ref& child : node) {
    const auto first = in.number<uint8_t>();
    if (first == kPatchworkMark) child.pieces.resize(kPiecesInChunk);
    read_chunk(first == kPatchworkMark ? in.number<uint8_t>() : first, child);
    for (Piece& piece : child.pieces) {
      read_chunk(in.number<uint8_t>(), piece);
      piece.page = in.number<uint8_t>();
      valid = valid && level == 1 && !child.is_hole() && piece.page < kPiecesInChunk;
    }
  }
  if (!valid || in.failed() || in.has_more()) return fail(Code::corrupt, "a manifest's node is malformed");
  return node;
}

Status walk(ChunkReader& reader, const Place& from, int level, const Walk& visit) {
  return walk_level(reader, {from}, level, visit);
}

std::vector<Ref> refs_of(std::span<const Place> places) {
  std::vector<Ref> refs;
  refs.reserve(places.size());
  for (const Place& place : places) refs.push_back(place.ref);
  return refs;
}

const StoredFile* Root::find(std::string_view name) const {
  const auto found = std::ranges::find(files, name, &StoredFile::name);
  return found == files.end() ? nullptr : &*found;
}

Status Root::seal_metadata(KeyRing& keys, std::string_view metadata) {
  const DataKey key = TRY(keys.current(domain));
  key_id = key.id;
  sealed_metadata = seal(metadata_key(key, id), metadata, domain);
  return {};
}

Result<std::string> Root::open_metadata(KeyRing& keys) const {
  const DataKey key = TRY(keys.find(domain, key_id));
  Result<std::string> metadata = unseal(metadata_key(key, id), sealed_metadata, domain);
  if (!metadata)
    return damaged(concat(kRootsFolder, '/', id), concat("metadata: ", metadata.error().message));
  return metadata;
}

Result<std::string> root_name(std::string_view id) {
  TRY(check_plain_name("the snapshot id", id));
  return concat(kRootsFolder, '/', id);
}

Result<std::vector<std::string>> list_roots(ChunkStore& store) {
  std::vector<std::string> ids;
  for (const ObjectInfo& object : TRY(store.objects().list(kRootsFolder))) {
    ids.push_back(object.name.substr(kRootsFolder.size() + 1));
  }
  return ids;
}

Result<uint64_t> write_root(ChunkStore& store, const Root& root) {
  std::string body;
  put_text(body, root.domain);
  put_number(body, static_cast<uint8_t>(ChunkKind::data));
  put_text(body, root.key_id);
  put_text(body, root.sealed_metadata);
  for (const StoredFile& file : root.files) {
    put_text(body, file.name);
    put_number(body, file.size);
    put_text(body, file.tree.domain);
    body += file.tree.id.view();
  }
  const std::string name = TRY(root_name(root.id));
  const std::string bytes = TRY(seal_envelope(store.keys(), kManifestMagic, name, body));
  TRY(store.objects().put(name, bytes));
  return bytes.size();
}

Result<Root> read_root(ChunkStore& store, std::string_view id) {
  const std::string name = TRY(root_name(id));
  const Result<Envelope> envelope = read_envelope(store.objects(), store.keys(), kManifestMagic, name);
  if (!envelope && envelope.error().code == Code::not_found) {
    return fail(Code::not_found, "the store has no snapshot ", id);
  }
  if (!envelope) return Failure(envelope.error());
  Decoder in(envelope->body);
  Root root{.id = std::string(id), .domain = std::string(in.text())};
  bool valid = in.number<uint8_t>() == static_cast<uint8_t>(ChunkKind::data);
  root.key_id = in.text();
  root.sealed_metadata = in.text();
  while (in.has_more()) {
    StoredFile& file = root.files.emplace_back();
    file.name = in.text();
    file.size = in.number<uint64_t>();
    file.tree.domain = in.text();
    file.tree.id = ChunkId::from(in.bytes(ChunkId::kBytes));
    valid = valid && check_plain_name("the file", file.name).has_value();
  }
  if (!valid || in.failed()) return damaged(name, "it is malformed");
  return root;
}

Result<Root> read_and_pin_root(ChunkStore& store, Pin& pin, std::string_view id) {
  while (true) {
    const uint64_t revision = store.revision();
    Root root = TRY(read_root(store, id));
    std::vector<Ref> trees;
    trees.reserve(root.files.size());
    for (const StoredFile& file : root.files) trees.push_back(file.tree);
    if (store.pin_trees(pin, trees, revision)) return root;
  }
}

Result<std::optional<Root>> pin_relative(ChunkStore& store, Pin& pin, std::string_view id) {
  Result<Root> root = read_and_pin_root(store, pin, id);
  if (!root && (root.error().code == Code::not_found || is_damage(root.error()))) return std::nullopt;
  return TRY(std::move(root));
}

}  // namespace space::storage

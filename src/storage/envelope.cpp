#include "storage/envelope.h"

#include "base/limits.h"

namespace space::storage {
namespace {

constexpr size_t kFirstReadBytes = 32 * kKiB;
constexpr size_t kMaxEnvelopeBytes = 8 * kMiB;

// From version 2 on, a root's trees may have patchworks. No other object has changed.
uint32_t version_of(std::string_view object) {
  return object.starts_with(kRootsFolder) ? 2 : kFormatVersion;
}

Secret envelope_key(const DataKey& structure, std::string_view object) {
  return derive_key(structure.secret, concat("envelope/", object));
}

}  // namespace

Failure damaged(std::string_view object, std::string_view problem, Code code) {
  Failure failure = fail(code, "the stored object ", object, ": ", problem);
  failure.error().details["object"] = object;
  return failure;
}

bool is_damage(const Error& error) {
  return error.details.contains("object");
}

const std::string& damaged_object(const Error& damage) {
  return damage.details.at("object");
}

Status check_version(std::string_view object, uint32_t version) {
  if (version == 0) return damaged(object, "it names no format version");
  if (version <= version_of(object)) return {};
  return damaged(object,
                 concat("it has format version ", version, " and this release reads up to ",
                        version_of(object), "; upgrade Spaceport"),
                 Code::failed_precondition);
}

Result<std::string> seal_envelope(KeyRing& keys, std::string_view magic, std::string_view object,
                                  std::string_view body) {
  const DataKey key = TRY(keys.current(kStructureDomain));
  std::string out(magic);
  put_number(out, version_of(object));
  put_text(out, key.id);
  put_text(out, seal(envelope_key(key, object), body, out));
  if (out.size() > kMaxEnvelopeBytes)
    return fail(Code::too_large, object, " would be too large to read back");
  return out;
}

Result<Envelope> read_envelope(ObjectStore& objects, KeyRing& keys, std::string_view magic,
                               std::string_view object) {
  const std::string start = TRY(objects.get(object, 0, kFirstReadBytes));
  Decoder in(start);
  if (in.bytes(magic.size()) != magic) return damaged(object, "it does not begin as it should");
  TRY(check_version(object, in.number<uint32_t>()));
  const std::string_view key_id = in.text();
  const size_t sealed_size = in.number<uint32_t>();
  std::string sealed(in.rest());
  if (in.failed() || sealed_size > kMaxEnvelopeBytes) return damaged(object, "its header was altered");
  const size_t header_size = start.size() - sealed.size();
  if (sealed.size() < sealed_size)
    sealed += TRY(objects.get(object, start.size(), sealed_size - sealed.size()));
  sealed.resize(sealed_size);

  const Result<DataKey> key = keys.find(kStructureDomain, key_id);
  if (!key)
    return key.error().code == Code::corrupt ? damaged(object, key.error().message) : Failure(key.error());
  auto body = unseal(envelope_key(*key, object), sealed, start.substr(0, header_size - sizeof(uint32_t)));
  if (!body) return damaged(object, body.error().message);
  return Envelope{.body = std::move(*body), .size = static_cast<uint32_t>(header_size + sealed_size)};
}

}  // namespace space::storage

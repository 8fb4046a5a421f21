// What all stored objects have in common: their folders, the way that damage is reported, and the envelope
// with which each root and pack begins: a kind, a format version, and a body sealed with the structure key.
#pragma once

#include "storage/key_ring.h"
#include "storage/object_store.h"

namespace space::storage {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr std::string_view kRootsFolder = "snapshots";
inline constexpr std::string_view kPacksFolder = "packs";
inline constexpr std::string_view kKeysFolder = "keys";

// One object holds all of a domain's keys, whatever their ids.
inline std::string key_object_name(std::string_view domain) {
  return concat(kKeysFolder, '/', domain, "/1");
}

// The detail `reason` of a key ring's error for a domain that has been deleted.
inline constexpr std::string_view kKeyDestroyed = "key_destroyed";

// An error that lies in one stored object, as against a failure to reach the store. Trying again will not
// help.
Failure damaged(std::string_view object, std::string_view problem, Code code = Code::corrupt);
bool is_damage(const Error& error);
const std::string& damaged_object(const Error& damage);

// Refuses a format that a later release wrote.
Status check_version(std::string_view object, uint32_t version);

Result<std::string> seal_envelope(KeyRing& keys, std::string_view magic, std::string_view object,
                                  std::string_view body);

struct Envelope {
  std::string body;
  uint32_t size = 0;  // As stored.
};

// Reads the start of the object only.
Result<Envelope> read_envelope(ObjectStore& objects, KeyRing& keys, std::string_view magic,
                               std::string_view object);

}  // namespace space::storage

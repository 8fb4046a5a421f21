// Where the agent keeps what the preloaded library reads.
#pragma once

namespace space::guest {

// The image's own authorities, and then the host's.
inline constexpr const char* kSystemBundle = "/etc/ssl/certs/ca-certificates.crt";
// The host's alone. The second has one certificate after another.
inline constexpr const char* kAddedPem = "/run/spaceport/ca.pem";
inline constexpr const char* kAddedDer = "/run/spaceport/ca.der";

}  // namespace space::guest

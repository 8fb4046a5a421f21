#include "guest/trust.h"

#include <array>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "guest/console.h"
#include "guest/preload/places.h"
#include "guest/settings.h"

namespace space::embedded {
std::string_view trust_library();
}

namespace space::guest {
namespace {

constexpr std::string_view kPemBegin = "-----BEGIN CERTIFICATE-----";
constexpr std::string_view kPemEnd = "-----END CERTIFICATE-----";
constexpr const char* kSpareBundle = "/run/spaceport/ca-bundle.pem";
constexpr const char* kPreloadList = "/etc/ld.so.preload";
// Of Red Hat, SUSE and LibreSSL. Often they are links to one file.
constexpr std::array kOtherBundles{"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                   "/etc/ssl/cert.pem"};
// Each system rebuilds its bundle from one of these folders. The first is made, for a later ca-certificates.
constexpr const char* kLocalCas = "/usr/local/share/ca-certificates/spaceport.crt";
constexpr std::array kOtherAnchors{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors",
                                   "/etc/ca-certificates/trust-source/anchors"};
constexpr std::array kBrowserFolders{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing",
                                     "/etc/opt/edge"};

protocol::Environment variables_for(const std::string& bundle) {
  return {{"SSL_CERT_FILE", bundle},
          {"REQUESTS_CA_BUNDLE", bundle},
          {"PIP_CERT", bundle},
          {"CURL_CA_BUNDLE", bundle},
          {"GIT_SSL_CAINFO", bundle},
          {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle},
          {"NODE_EXTRA_CA_CERTS", kAddedPem},
          {"DENO_CERT", kAddedPem}};
}

// The base64 of each.
std::vector<std::string> certificates_in(std::string_view pem) {
  std::vector<std::string> found;
  for (size_t at = pem.find(kPemBegin); at != std::string_view::npos; at = pem.find(kPemBegin, at)) {
    at += kPemBegin.size();
    std::string& text = found.emplace_back(pem.substr(at, pem.find(kPemEnd, at) - at));
    std::erase_if(text,
                  [](unsigned char c) { return std::isalnum(c) == 0 && c != '+' && c != '/' && c != '='; });
  }
  return found;
}

std::string der_of(std::string base64) {
  using namespace boost::archive::iterators;
  using Decoder = transform_width<binary_from_base64<std::string::const_iterator>, 8, 6>;
  std::erase(base64, '=');
  const size_t size = base64.size() * 6 / 8;
  base64.resize((base64.size() + 3) / 4 * 4, 'A');
  return std::string(Decoder(base64.cbegin()), Decoder(base64.cend())).substr(0, size);
}

// A failed write may have left half a certificate.
std::string whole_certificates(std::string bundle) {
  const size_t last = bundle.rfind(kPemEnd);
  bundle.resize(last == std::string::npos ? 0 : last + kPemEnd.size());
  return bundle;
}

std::string with_line(std::string text, std::string_view line) {
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  return concat(text, line, '\n');
}

}  // namespace

void Trust::adopt(const std::string& cas_pem) {
  if (cas_pem.empty() || cas_pem == cas_pem_) return;
  install(concat('\n', trim(cas_pem), '\n'));
  cas_pem_ = cas_pem;
}

void Trust::set_preloaded(bool wanted) {
  wanted = wanted && has_library_;
  if (is_preloaded_ == wanted) return;
  const Status set = edit_preload_list(wanted);
  report(set);
  is_preloaded_ = set ? std::optional(wanted) : std::nullopt;
}

protocol::Environment Trust::variables() const {
  if (cas_pem_.empty()) return {};
  protocol::Environment all = variables_for(bundle_);
  // musl has no list of libraries to preload.
  if (is_preloaded_ == true && path_exists(at("/lib/ld-musl-x86_64.so.1")))
    all["LD_PRELOAD"] = protocol::kTrustLibrary;
  return all;
}

// A file that is right already keeps its change time, so that a diff does not show it.
Status Trust::keep(std::string_view path, std::string_view bytes, mode_t mode) const {
  const std::string earlier = read_setting(at(path));
  if (earlier == bytes) return {};
  Status written = overwrite(at(path), bytes, mode);
  // Half a setting is worse than the old one.
  if (!written) report(overwrite(at(path), earlier, mode));
  return written;
}

void Trust::install(const std::string& pem) {
  std::string der;
  const std::vector<std::string> certificates = certificates_in(pem);
  for (const std::string& each : certificates) der += der_of(each);
  report(keep(kAddedPem, pem));
  report(keep(kAddedDer, der));

  const Status added = add_to_system_bundles(pem);
  report(added);
  bundle_ = added ? kSystemBundle : kSpareBundle;
  if (!added) report(keep(kSpareBundle, whole_certificates(read_setting(at(kSystemBundle))) + pem));

  const std::string policy = concat(R"({"CACertificates": [")", join(certificates, R"(", ")"), "\"]}\n");
  for (const char* folder : kBrowserFolders)
    report(keep(concat(folder, "/policies/managed/spaceport.json"), policy));
  report(pass_variables_on());
  const Status installed = keep(protocol::kTrustLibrary, embedded::trust_library());
  report(installed);
  has_library_ = installed.has_value();
}

Status Trust::add_to_system_bundles(const std::string& pem) const {
  const std::string earlier = read_setting(at(kLocalCas));
  const auto add_to = [&](const char* path) {
    std::string bundle = read_setting(at(path));
    if (bundle.contains(pem)) return Status();
    if (const size_t place = bundle.find(earlier); place != std::string::npos)
      bundle.erase(place, earlier.size());
    return keep(path, bundle + pem);
  };
  for (const char* path : kOtherBundles) {
    if (!path_exists(at(path))) continue;
    TRY(add_to(path));
    if (path_exists(at(kSystemBundle))) continue;
    // The variables name this one, which must not lack the image's own authorities.
    const fs::path folder = at(kSystemBundle).parent_path();
    TRY(make_folder(folder, 0755));
    TRY(check(::symlink(at(path).c_str(), at(kSystemBundle).c_str()), "link ", kSystemBundle));
  }
  TRY(add_to(kSystemBundle));
  for (const char* folder : kOtherAnchors) {
    if (path_exists(at(folder))) TRY(keep(concat(folder, "/spaceport.crt"), pem));
  }
  return keep(kLocalCas, pem);
}

// To what sudo starts, and through PAM to what cron, su and sshd start.
Status Trust::pass_variables_on() const {
  constexpr const char* kPamVariables = "/etc/environment";
  std::string settings = read_setting(at(kPamVariables));
  std::vector<std::string> names;
  for (const auto& [name, value] : variables_for(kSystemBundle)) {
    names.push_back(name);
    if (!settings.contains(name + '=')) settings = with_line(settings, concat(name, '=', value));
  }
  TRY(keep(kPamVariables, settings));
  return keep("/etc/sudoers.d/spaceport", concat("Defaults env_keep += \"", join(names, " "), "\"\n"), 0440);
}

// The image's own entries stay.
Status Trust::edit_preload_list(bool wanted) const {
  const std::string entry = concat(protocol::kTrustLibrary, '\n');
  std::string list = read_setting(at(kPreloadList));
  const size_t place = list.find(entry);
  if ((place != std::string::npos) == wanted) return {};
  if (wanted) return keep(kPreloadList, with_line(list, protocol::kTrustLibrary));
  if (!list.erase(place, entry.size()).empty()) return keep(kPreloadList, list);
  return check(::unlink(at(kPreloadList).c_str()), "remove ", kPreloadList);
}

}  // namespace space::guest

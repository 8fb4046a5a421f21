// Makes the programs that bring their own authorities trust the host's too, whatever their environment and
// whenever they were installed. It changes none of their files.
//
// It is loaded into every dynamic program of any image, so it links to no library, has no constructor, and
// uses only what both old glibc and musl have. Its functions take libc's names through asm labels, as libc's
// headers declare those in many ways.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "guest/preload/key_store.h"
#include "guest/preload/places.h"

#define EXPORTED_AS(name) asm(name) __attribute__((visibility("default")))
#define IF_LIBC_HAS(name) asm(name) __attribute__((weak, visibility("default")))

namespace space::guest {

// Before glibc 2.34, a program has these only if it asks for them.
void* libc_dlopen(const char* name, int flags) IF_LIBC_HAS("dlopen");
void* libc_dlsym(void* library, const char* name) IF_LIBC_HAS("dlsym");
int libc_fstatat(int folder, const char* path, void* status, int flags) IF_LIBC_HAS("fstatat");
FILE* glibc_fopen(const char* path, const char* mode) IF_LIBC_HAS("_IO_fopen");

namespace {

constexpr size_t kMostBytes = size_t{8} << 20;

bool has_symbol(const char* name) {
  return libc_dlsym != nullptr && libc_dlsym(RTLD_DEFAULT, name) != nullptr;
}

bool ends_with(const char* path, std::string_view end) {
  return path != nullptr && std::string_view(path).ends_with(end);
}

// Memory that is not malloc's, which may be the caller.
class Scratch {
 public:
  Scratch()
      : start_(::mmap(nullptr, kMostBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (start_ != MAP_FAILED) ::munmap(start_, kMostBytes);
  }

  std::span<char> room() { return {static_cast<char*>(start_), start_ == MAP_FAILED ? 0 : kMostBytes}; }

  // Empty unless all of it was read.
  std::string_view read(const char* path) {
    const int file = ::openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return {};
    size_t size = 0;
    ssize_t got = 0;
    while ((got = ::read(file, room().data() + size, room().size() - size)) > 0) size += got;
    ::close(file);
    return {room().data(), got < 0 || size == room().size() ? 0 : size};
  }

 private:
  void* start_;
};

int file_in_memory(std::string_view first, std::string_view second) {
  const int file = static_cast<int>(::syscall(SYS_memfd_create, "authorities", MFD_CLOEXEC));
  if (file < 0) return file;
  if (::pwrite(file, first.data(), first.size(), 0) == std::ssize(first) &&
      ::pwrite(file, second.data(), second.size(), std::ssize(first)) == std::ssize(second)) {
    return file;
  }
  ::close(file);
  return -1;
}

// Java prefers a file of this name to the cacerts beside it, and few installations have one. So it is shown
// one with the authorities of both, while cacerts itself can still be copied and edited as it is.

constexpr std::string_view kPreferredStore = "/security/jssecacerts";
using Path = std::array<char, PATH_MAX>;

bool is_preferred_store(const char* path) {
  return ends_with(path, kPreferredStore) && std::strlen(path) < PATH_MAX && has_symbol("JNI_CreateJavaVM") &&
         std::string_view(program_invocation_short_name) != "keytool";
}

[[gnu::noinline]] int with_usual_store(const char* preferred, const auto& use) {
  constexpr std::string_view kUsualStore = "/security/cacerts";
  Path usual{};
  const size_t folder = std::strlen(preferred) - kPreferredStore.size();
  std::memcpy(usual.data(), preferred, folder);
  std::memcpy(usual.data() + folder, kUsualStore.data(), kUsualStore.size());
  return use(usual.data());
}

int or_usual_store(const char* path, const auto& use) {
  const int result = use(path);
  if (result >= 0 || errno != ENOENT) return result;
  if (is_preferred_store(path)) return with_usual_store(path, use);
  errno = ENOENT;
  return result;
}

// A store whose certificates are encrypted is left as it is.
int open_extended_store(const char* path) {
  Scratch input;
  Scratch output;
  TrustStore store(output.room());
  const bool is_read = store.add_all(input.read(path)) > 0 && store.add_all(input.read(kAddedDer)) > 0;
  const std::string_view bytes = is_read ? store.finish() : std::string_view();
  const int file = bytes.empty() ? -1 : file_in_memory(bytes, {});
  return file >= 0 ? file : ::openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

int open_file(const char* path, int flags, mode_t mode) {
  if ((flags & O_ACCMODE) == O_RDONLY && is_preferred_store(path))
    return or_usual_store(path, open_extended_store);
  return ::openat(AT_FDCWD, path, flags, mode);
}

int examine(const char* path, void* status) {
  return or_usual_store(path, [&](const char* each) {
    return libc_fstatat != nullptr ? libc_fstatat(AT_FDCWD, each, status, 0)
                                   : static_cast<int>(::syscall(SYS_stat, each, status));
  });
}

// In Python, only the TLS library reads with fopen. These are the bundles of certifi, of its copies in pip
// and botocore, and of a few more packages.
FILE* open_stream(const char* path, const char* mode) {
  const bool is_bundle = ends_with(path, "/cacert.pem") || ends_with(path, "/httplib2/cacerts.txt") ||
                         ends_with(path, "/data/ca-certificates.crt");
  if (is_bundle && mode[0] == 'r' && std::strchr(mode, '+') == nullptr && has_symbol("Py_IsInitialized")) {
    Scratch own;
    Scratch added;
    const std::string_view bundle = own.read(path);
    const int file = bundle.empty() ? -1 : file_in_memory(bundle, added.read(kAddedPem));
    if (file >= 0) return ::fdopen(file, "r");
  }
  if (glibc_fopen != nullptr) return glibc_fopen(path, mode);
  return reinterpret_cast<decltype(&glibc_fopen)>(libc_dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

// For OpenSSL, rustls, Node, Deno and gRPC. A program that lists its environment does not see these.
char* variable(const char* name) {
  const std::string_view wanted(name);
  for (char** entry = environ; entry != nullptr && *entry != nullptr && !wanted.empty(); ++entry) {
    if (std::strncmp(*entry, name, wanted.size()) == 0 && (*entry)[wanted.size()] == '=')
      return *entry + wanted.size() + 1;
  }
  if (wanted == "SSL_CERT_FILE" || wanted == "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
    return const_cast<char*>(kSystemBundle);
  if (wanted == "NODE_EXTRA_CA_CERTS" || wanted == "DENO_CERT") return const_cast<char*>(kAddedPem);
  return nullptr;
}

// NSS's functions, by name, with pointers for its types.
class Nss {
 public:
  template <typename Result = void*, typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(libc_dlsym(library_, name))(arguments...);
  }

  // As `certutil -A -t C,,` does, to the database that has just been opened.
  void import(std::string_view certificate) const {
    struct {
      int type;
      const char* data;
      unsigned size;
    } item{0, certificate.data(), static_cast<unsigned>(certificate.size())};
    constexpr unsigned kValidAuthority = 1U << 3;
    constexpr unsigned kTrustedAuthority = 1U << 4;
    std::array<unsigned, 3> trust{kValidAuthority | kTrustedAuthority};

    void* database = call("CERT_GetDefaultCertDB");
    void* parsed = call("CERT_NewTempCertificate", database, &item, nullptr, 0, 1);
    if (parsed == nullptr) return;
    void* slot = call("PK11_GetInternalKeySlot");
    if (call<int>("PK11_NeedUserInit", slot) != 0) call<int>("PK11_InitPin", slot, nullptr, nullptr);
    char* nickname = call<char*>("CERT_MakeCANickname", parsed);
    call<int>("PK11_ImportCert", slot, parsed, 0UL, nickname, 0);
    call<int>("CERT_ChangeCertTrust", database, parsed, trust.data());
    call<void>("PORT_Free", nickname);
    call<void>("PK11_FreeSlot", slot);
    call<void>("CERT_DestroyCertificate", parsed);
  }

 private:
  void* library_ = libc_dlopen("libnss3.so", RTLD_LAZY | RTLD_NOLOAD);
};

}  // namespace

char* own_getenv(const char* name) EXPORTED_AS("getenv");
char* own_getenv(const char* name) {
  return variable(name);
}

char* own_secure_getenv(const char* name) EXPORTED_AS("secure_getenv");
char* own_secure_getenv(const char* name) {
  return ::getauxval(AT_SECURE) != 0 ? nullptr : variable(name);
}

FILE* own_fopen(const char* path, const char* mode) EXPORTED_AS("fopen");
FILE* own_fopen(const char* path, const char* mode) {
  return open_stream(path, mode);
}

FILE* own_fopen64(const char* path, const char* mode) EXPORTED_AS("fopen64");
FILE* own_fopen64(const char* path, const char* mode) {
  return open_stream(path, mode);
}

int own_open(const char* path, int flags, mode_t mode) EXPORTED_AS("open");
int own_open(const char* path, int flags, mode_t mode) {
  return open_file(path, flags, mode);
}

int own_open64(const char* path, int flags, mode_t mode) EXPORTED_AS("open64");
int own_open64(const char* path, int flags, mode_t mode) {
  return open_file(path, flags, mode);
}

int own_stat(const char* path, void* status) EXPORTED_AS("stat");
int own_stat(const char* path, void* status) {
  return examine(path, status);
}

int own_stat64(const char* path, void* status) EXPORTED_AS("stat64");
int own_stat64(const char* path, void* status) {
  return examine(path, status);
}

// What a program calls for stat64 if it was built against glibc before 2.33.
int own_xstat64(int version, const char* path, void* status) EXPORTED_AS("__xstat64");
int own_xstat64(int /*version*/, const char* path, void* status) {
  return examine(path, status);
}

int own_access(const char* path, int mode) EXPORTED_AS("access");
int own_access(const char* path, int mode) {
  return or_usual_store(
      path, [&](const char* each) { return static_cast<int>(::syscall(SYS_access, each, mode)); });
}

// Chromium's headless shell and Electron read no policy, but all its kinds open the user's database with
// this.
int own_nss_init(const char* folder) EXPORTED_AS("NSS_InitReadWrite");
int own_nss_init(const char* folder) {
  const Nss nss;
  const int result = nss.call<int>("NSS_InitReadWrite", folder);
  if (result != 0 || !ends_with(folder, "pki/nssdb")) return result;
  Scratch added;
  std::string_view rest = added.read(kAddedDer);
  for (auto each = take_certificate(rest); !each.empty(); each = take_certificate(rest)) nss.import(each);
  return result;
}

// AddressSanitizer would refuse to start behind any other library.
const char* own_sanitizer_options() EXPORTED_AS("__asan_default_options");
const char* own_sanitizer_options() {
  return "verify_asan_link_order=0";
}

}  // namespace space::guest

#include "storage/object_store.h"

#include <algorithm>
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>
#include <thread>

#include "base/digest.h"
#include "base/ids.h"
#include "base/limits.h"
#include "base/undo.h"
#include "http/message.h"
#include "storage/s3_client.h"

namespace space::storage {
namespace {

using Xml = boost::property_tree::ptree;

constexpr size_t kListPageBytes = 4 * kMiB;
constexpr size_t kQuotedErrorBytes = 300;

// The content of the document's element `root`, or nothing if the text is not such a document.
Xml parse_xml(const std::string& text, const char* root) {
  Xml document;
  std::istringstream stream(text);
  try {
    boost::property_tree::read_xml(stream, document);
  } catch (const boost::property_tree::xml_parser_error&) {
    return {};
  }
  return document.get_child(root, Xml());
}

std::string text_of(const Xml& parent, const char* child) {
  const auto found = parent.find(child);
  return found == parent.not_found() ? std::string() : found->second.data();
}

// A missing bucket, or a 404 from something that is not S3, must never pass for a missing object.
Failure refusal(const S3Reply& reply) {
  const Xml error = parse_xml(reply.body, "Error");
  const std::string name = text_of(error, "Code");
  Code code = Code::unavailable;
  if (name == "NoSuchKey") code = Code::not_found;
  if (reply.status == 412) code = Code::already_exists;
  if (reply.status == 507) code = Code::disk_full;
  return fail(code, "the server answered ", reply.status,
              printable(concat(' ', name, ' ', text_of(error, "Message")).substr(0, kQuotedErrorBytes)));
}

class S3Store final : public ObjectStore {
 public:
  S3Store(const ObjectStoreOptions& options, std::string bucket, std::string prefix)
      : client_(options),
        endpoint_(options.endpoint),
        bucket_(std::move(bucket)),
        prefix_(std::move(prefix)),
        page_size_(options.page_size) {}

  Status put(std::string_view name, std::string_view bytes) override {
    TRY(on_object(name, {.method = "PUT", .body = bytes}, {200}));
    return {};
  }

  Status create(std::string_view name, std::string_view bytes) override {
    TRY(on_object(name, {.method = "PUT", .headers = {"If-None-Match: *"}, .body = bytes}, {200}));
    return {};
  }

  Result<std::string> get(std::string_view name, uint64_t offset, size_t length) override {
    const std::string range = concat("Range: bytes=", offset, '-', offset + std::max<size_t>(length, 1) - 1);
    const S3Request request{.method = "GET", .headers = {range}, .reply_limit = offset + length};
    S3Reply reply = TRY(on_object(name, request, {200, 206, 416}));
    if (reply.status == 416) return "";
    // 200 means that the server ignored the range.
    if (reply.status == 200) reply.body.erase(0, offset);
    reply.body.resize(std::min(length, reply.body.size()));
    return std::move(reply.body);
  }

  Status remove(std::string_view name) override {
    const auto reply = on_object(name, {.method = "DELETE"}, {200, 204});
    if (!reply && reply.error().code != Code::not_found) return Failure(reply.error());
    return {};
  }

  Result<std::vector<ObjectInfo>> list(std::string_view folder) override {
    TRY(check_object_name(folder));
    std::vector<ObjectInfo> found;
    std::string token;
    do {
      token = TRY(context(list_page(folder, token, found), "list ", describe(folder)));
    } while (!token.empty());
    std::ranges::sort(found, {}, &ObjectInfo::name);
    return found;
  }

  // Every object is one request, so a killed write leaves nothing.
  Status tidy() override { return {}; }

 private:
  std::string describe(std::string_view name) const {
    return concat(kS3Scheme, bucket_, '/', prefix_, name, " at ", endpoint_);
  }

  Result<S3Reply> expect(const S3Request& request, std::initializer_list<long> statuses) {
    S3Reply reply = TRY(client_.send(request));
    if (std::ranges::count(statuses, reply.status) == 0) return refusal(reply);
    return reply;
  }

  Result<S3Reply> on_object(std::string_view name, S3Request request, std::initializer_list<long> statuses) {
    TRY(check_object_name(name));
    request.target = concat('/', bucket_, '/', prefix_, name);
    return context(expect(request, statuses), request.method, ' ', describe(name));
  }

  // Gives the token of the next page, which is empty after the last.
  Result<std::string> list_page(std::string_view folder, const std::string& token,
                                std::vector<ObjectInfo>& found) {
    const std::string target = concat(
        '/', bucket_, '?',
        token.empty() ? "" : concat("continuation-token=", http::percent_encode(token), '&'),
        "list-type=2&max-keys=", page_size_, "&prefix=", http::percent_encode(concat(prefix_, folder, '/')));
    const S3Request request{.method = "GET", .target = target, .reply_limit = kListPageBytes};
    const Xml page = parse_xml(TRY(expect(request, {200})).body, "ListBucketResult");
    for (const auto& [tag, entry] : page) {
      const std::string key = text_of(entry, "Key");
      if (tag != "Contents" || !key.starts_with(prefix_) || !check_object_name(key)) continue;
      const auto size = parse_integer<uint64_t>(text_of(entry, "Size"));
      found.push_back({.name = key.substr(prefix_.size()), .size = size.value_or(0)});
    }
    // The collector trusts a listing to be complete.
    if (text_of(page, "IsTruncated") == "false") return "";
    std::string next = text_of(page, "NextContinuationToken");
    if (next.empty() || next == token) return fail(Code::unavailable, "the reply is not a whole S3 listing");
    return next;
  }

  S3Client client_;
  const std::string endpoint_;
  const std::string bucket_;
  const std::string prefix_;  // Empty, or ends with '/'.
  const uint32_t page_size_;
};

constexpr int kAttempts = 7;
constexpr Duration kFirstPause = 100ms;
constexpr Duration kConnectTime = 5s;
constexpr size_t kIdleConnections = 16;
constexpr size_t kErrorDocumentBytes = 64 * kKiB;

bool may_pass(const Result<S3Reply>& reply) {
  if (!reply) return reply.error().code == Code::unavailable;
  // 409 is S3's answer while another conditional write of the same key is under way.
  return reply->status >= 500 || reply->status == 408 || reply->status == 409 || reply->status == 429 ||
         (reply->status == 400 && reply->body.contains("<Code>RequestTimeout</Code>"));
}

// Between half of `pause` and all of it, so that clients do not return together.
Duration jittered(Duration pause) {
  return (pause / 2) + (pause * static_cast<uint8_t>(random_bytes(1)[0]) / 512);
}

http::RemoteCall signed_call(const ObjectStoreOptions& options, const S3Request& request) {
  http::RemoteCall call{
      .method = request.method,
      .url = concat(options.endpoint, request.target),
      .headers = request.headers,
      .aws = http::AwsSigning{options.region, "s3", options.aws.access_key_id,
                              options.aws.secret_access_key.reveal(), options.aws.session_token.reveal()},
      .reply_limit = request.reply_limit + kErrorDocumentBytes,
      .connect_time = kConnectTime,
      .deadline = after(options.call_time)};
  call.headers.push_back(concat("x-amz-content-sha256: ", to_hex(sha256(request.body))));
  if (request.method == "PUT") {
    call.headers.emplace_back("Content-Type: application/octet-stream");
    call.body = request.body;
  }
  return call;
}

}  // namespace

Result<std::unique_ptr<ObjectStore>> open_s3_store(ObjectStoreOptions options) {
  std::string path = options.location.substr(kS3Scheme.size());
  if (path.ends_with('/')) path.pop_back();
  TRY(context(check_object_name(path), "the store ", printable(options.location)));
  path += '/';

  if (options.endpoint.ends_with('/')) options.endpoint.pop_back();
  const auto parts = split(options.endpoint, '/');
  if (parts.size() != 3 || (parts[0] != "http:" && parts[0] != "https:") || !parts[1].empty() ||
      parts[2].empty() || parts[2].find_first_of("@?# ") != std::string_view::npos) {
    return fail(Code::invalid, "the store ", options.location, " needs an endpoint: http[s]://host[:port]");
  }
  TRY(check_plain_name("the S3 region", options.region));

  // Credentials often come from files that end with a newline.
  options.aws.access_key_id = std::string(trim(options.aws.access_key_id));
  options.aws.secret_access_key = Secret(std::string(trim(options.aws.secret_access_key.reveal())));
  options.aws.session_token = Secret(std::string(trim(options.aws.session_token.reveal())));
  if (options.aws.access_key_id.empty() || options.aws.secret_access_key.reveal().empty()) {
    return fail(Code::invalid, "the store ", options.location, " needs an access key id and a secret key");
  }
  const size_t slash = path.find('/');
  return std::make_unique<S3Store>(options, path.substr(0, slash), path.substr(slash + 1));
}

Result<S3Reply> S3Client::send(const S3Request& request) {
  std::optional<http::Remote> connection;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection.emplace();
  const Undo give_back([&] {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kIdleConnections) idle_.push_back(std::move(*connection));
  });

  const http::RemoteCall call = signed_call(options_, request);
  Duration pause = kFirstPause;
  for (int attempt = 1;; ++attempt, pause *= 2) {
    Result<S3Reply> reply = connection->call(call);
    if (!may_pass(reply) || attempt == kAttempts || after(2 * pause) >= call.deadline) return reply;
    std::this_thread::sleep_for(jittered(pause));
  }
}

}  // namespace space::storage

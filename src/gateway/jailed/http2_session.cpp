#include "gateway/jailed/http2_session.h"

#include <nghttp2/nghttp2.h>

#include <array>
#include <vector>

#include "gateway/limits.h"

namespace space::gateway {
namespace {

constexpr uint32_t kStreamWindow = kMiB;
constexpr int32_t kConnectionWindow = 16 * kMiB;
constexpr size_t kOutputBytes = 128 * kKiB;
constexpr size_t kFieldOverhead = 32;  // As SETTINGS_MAX_HEADER_LIST_SIZE counts it.

std::string_view text_of(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

// nghttp2 copies these, and puts the names in lower case. None is indexed: the size of a compressed header
// would tell a guest whether its guess at a secret was right.
std::vector<nghttp2_nv> fields_of(const http::Headers& headers) {
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<uint8_t*>(
        const_cast<char*>(text.data()));  // NOLINT(*-const-cast): a C interface.
  };
  std::vector<nghttp2_nv> fields;
  for (const auto& [name, value] : headers) {
    fields.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NO_INDEX});
  }
  return fields;
}

Failure failure(ssize_t code) {
  return fail(Code::invalid, "HTTP/2: ", nghttp2_strerror(static_cast<int>(code)));
}

}  // namespace

struct Http2Session::Callbacks {
  static Http2Session& of(void* self) { return *static_cast<Http2Session*>(self); }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                       size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                       void* self) {
    StreamState& state = of(self).streams_[frame->hd.stream_id];
    state.incoming_bytes += name_size + value_size + kFieldOverhead;
    if (state.incoming_bytes > 2 * limits::kHeaderBytes) return NGHTTP2_ERR_CALLBACK_FAILURE;
    state.incoming.add(text_of(name, name_size), text_of(value, value_size));
    return 0;
  }

  // Left to itself, nghttp2 would drop the field and pass the rest.
  static int on_invalid_header(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                               const uint8_t* /*name*/, size_t /*name_size*/, const uint8_t* /*value*/,
                               size_t /*value_size*/, uint8_t /*flags*/, void* /*self*/) {
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }

  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* self) {
    Events& events = of(self).events_;
    const nghttp2_frame_hd& head = frame->hd;
    if (head.type == NGHTTP2_GOAWAY) events.on_goaway();
    StreamState* state = of(self).find(head.stream_id);
    if (state == nullptr || (head.type != NGHTTP2_HEADERS && head.type != NGHTTP2_DATA)) return 0;
    const bool last = (head.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (head.type == NGHTTP2_HEADERS) {
      state->incoming_bytes = 0;
      events.on_headers(head.stream_id, std::exchange(state->incoming, {}), last);
    }
    if (last) events.on_end(head.stream_id);
    return 0;
  }

  // Each stream has a window of its own, so that one which is not read holds up no other.
  static int on_data(nghttp2_session* session, uint8_t /*flags*/, int32_t stream, const uint8_t* bytes,
                     size_t size, void* self) {
    nghttp2_session_consume_connection(session, size);
    if (StreamState* state = of(self).find(stream)) {
      state->unreleased += size;
      of(self).events_.on_data(stream, text_of(bytes, size));
    }
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t stream, uint32_t error, void* self) {
    of(self).streams_.erase(stream);
    of(self).events_.on_close(stream, error);
    return 0;
  }

  static ssize_t read_body(nghttp2_session* session, int32_t stream, uint8_t* buffer, size_t room,
                           uint32_t* flags, nghttp2_data_source* /*source*/, void* self) {
    StreamState* state = of(self).find(stream);
    if (state == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const size_t size = state->outgoing.copy(reinterpret_cast<char*>(buffer), room, state->sent);
    state->sent += size;
    if (state->sent < state->outgoing.size()) return static_cast<ssize_t>(size);

    state->outgoing.clear();
    state->sent = 0;
    of(self).events_.on_drained(stream);
    if (!state->ending) return size == 0 ? ssize_t{NGHTTP2_ERR_DEFERRED} : static_cast<ssize_t>(size);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (const auto trailers = fields_of(state->trailers); !trailers.empty()) {
      *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
      nghttp2_submit_trailer(session, stream, trailers.data(), trailers.size());
    }
    return static_cast<ssize_t>(size);
  }

  static constexpr nghttp2_data_provider kBody{.source = {}, .read_callback = read_body};
};

Http2Session::Http2Session(Role role, Events& events) : events_(events) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_option* option = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, Callbacks::on_invalid_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::on_close);
    nghttp2_option_set_no_auto_window_update(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);
    const auto make = role == Role::server ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
    make(&session_, callbacks, this, option);
  }
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_option_del(option);
  if (session_ == nullptr) throw std::bad_alloc();

  const std::array<nghttp2_settings_entry, 3> settings{{
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits::kHttp2Streams},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindow},
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
  }};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), role == Role::server ? 2 : 3);
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindow);
}

Http2Session::~Http2Session() {
  nghttp2_session_del(session_);
}

Http2Session::StreamState* Http2Session::find(int32_t stream) {
  const auto found = streams_.find(stream);
  return found == streams_.end() ? nullptr : &found->second;
}

Status Http2Session::receive(std::string_view bytes) {
  const ssize_t used =
      nghttp2_session_mem_recv(session_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (used < 0) return failure(used);
  return {};
}

Result<std::string> Http2Session::take_output() {
  std::string output;
  while (output.size() < kOutputBytes) {
    const uint8_t* bytes = nullptr;
    const ssize_t size = nghttp2_session_mem_send(session_, &bytes);
    if (size < 0) return failure(size);
    if (size == 0) break;
    output += text_of(bytes, size);
  }
  return output;
}

bool Http2Session::is_finished() const {
  return nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0;
}

Result<int32_t> Http2Session::send_request(const http::Headers& headers, bool last) {
  const auto fields = fields_of(headers);
  const int32_t stream = nghttp2_submit_request(session_, nullptr, fields.data(), fields.size(),
                                                last ? nullptr : &Callbacks::kBody, nullptr);
  if (stream < 0) return failure(stream);
  streams_.try_emplace(stream);
  return stream;
}

void Http2Session::send_interim_reply(int32_t stream, const http::Headers& headers) {
  const auto fields = fields_of(headers);
  nghttp2_submit_headers(session_, NGHTTP2_FLAG_NONE, stream, nullptr, fields.data(), fields.size(), nullptr);
}

void Http2Session::send_reply(int32_t stream, const http::Headers& headers, bool last) {
  const auto fields = fields_of(headers);
  nghttp2_submit_response(session_, stream, fields.data(), fields.size(), last ? nullptr : &Callbacks::kBody);
}

void Http2Session::send_data(int32_t stream, std::string_view bytes) {
  StreamState* state = find(stream);
  if (state == nullptr) return;
  state->outgoing += bytes;
  nghttp2_session_resume_data(session_, stream);
}

void Http2Session::send_end(int32_t stream, http::Headers trailers) {
  StreamState* state = find(stream);
  if (state == nullptr || std::exchange(state->ending, true)) return;
  state->trailers = std::move(trailers);
  nghttp2_session_resume_data(session_, stream);
}

void Http2Session::release(int32_t stream) {
  if (StreamState* state = find(stream)) {
    nghttp2_session_consume_stream(session_, stream, std::exchange(state->unreleased, 0));
  }
}

void Http2Session::reset(int32_t stream, uint32_t error) {
  if (find(stream) != nullptr) nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, stream, error);
}

void Http2Session::go_away() {
  nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(session_),
                        NGHTTP2_NO_ERROR, nullptr, 0);
}

}  // namespace space::gateway

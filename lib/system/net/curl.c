#include "system/net/curl.h"

#include <poll.h>
#include <string.h>
#include <strings.h>

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/os/clock.h"
#include "system/os/library.h"

enum {
    USUAL_LIMIT_MS = 10000,
    USUAL_LIMIT_BYTES = 8 << 20,
    STREAM_BUFFER_BYTES = 256 << 10,
};

// clang-format off
#define FUNCTIONS(X)                                                                    \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_reset)          \
    X(easy_setopt) X(easy_strerror) X(slist_append) X(slist_free_all)
// clang-format on

#define MEMBER(name) __typeof__(curl_##name) *(name);
struct lattice__curl {
    FUNCTIONS(MEMBER)
    CURL *easy;
};

#define SYMBOL(name) { "curl_" #name, offsetof(struct lattice__curl, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libcurl.so.4",
    symbols,
    ARRAY_LENGTH(symbols),
    .failure = "cannot call other services",
    .hint = "Install libcurl.",
};

lattice_status lattice__curl_new(struct lattice__curl **out, lattice_error *error)
{
    OWNED(lattice__curl_free) struct lattice__curl *curl = lattice__calloc(1, sizeof(*curl));
    if (!curl)
        return lattice__fail_nomem(error);
    lattice_status status = lattice__library_load(&library, curl, error);
    if (status != LATTICE_OK)
        return status;
    curl->easy = curl->easy_init();
    if (!curl->easy)
        return lattice__fail_nomem(error);
    *out = MOVE(curl);
    return LATTICE_OK;
}

void lattice__curl_free(struct lattice__curl *curl)
{
    if (curl && curl->easy)
        curl->easy_cleanup(curl->easy);
    lattice_free(curl);
}

void lattice__fetched_clear(struct lattice__fetched *fetched)
{
    lattice__buffer_clear(&fetched->body);
    lattice__buffer_clear(&fetched->headers);
}

const char *lattice__fetched_get_header(const struct lattice__fetched *fetched, const char *name)
{
    size_t length = strlen(name);
    for (size_t at = 0; at < fetched->headers.size; at += strlen(fetched->headers.data + at) + 1) {
        const char *line = fetched->headers.data + at;
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return NULL;
}

/* What may end a call early. */
struct watch {
    int cancel_fd;
    uint64_t stall_ms, moved_at_ms;
    curl_off_t moved_bytes;
    bool has_stalled;
};

static bool is_cancelled(const struct watch *watch)
{
    return poll(&(struct pollfd){ watch->cancel_fd, POLLIN }, 1, 0) > 0;
}

static int on_progress(void *userdata, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)to_send;
    struct watch *watch = userdata;
    uint64_t now_ms = lattice__monotonic_ms();
    if (!watch->moved_at_ms || got + sent != watch->moved_bytes) {
        watch->moved_bytes = got + sent;
        watch->moved_at_ms = now_ms;
    }
    watch->has_stalled = watch->stall_ms && now_ms - watch->moved_at_ms > watch->stall_ms;
    return watch->has_stalled || is_cancelled(watch);
}

struct transfer {
    struct lattice__curl *curl;
    const struct lattice__fetch *fetch;
    struct lattice__fetched *fetched;
    struct watch watch;
    uint64_t sent_bytes;
    lattice_status status; /* Not OK once a callback has failed, and has described why. */
    lattice_error *error;
};

static size_t on_header(char *line, size_t one, size_t size, void *userdata)
{
    struct transfer *transfer = userdata;
    struct lattice__buffer *headers = &transfer->fetched->headers;
    size_t length = strnlen(line, one * size);
    while (length && strchr("\r\n \t", line[length - 1]))
        length--;
    /* Those of an interim answer, or a proxy's, came before. */
    if (length >= 5 && memcmp(line, "HTTP/", 5) == 0) {
        lattice__buffer_truncate(headers, 0);
    } else if (length) {
        lattice__buffer_append(headers, line, length);
        lattice__buffer_append(headers, "", 1);
    }
    return headers->size > USUAL_LIMIT_BYTES ? 0 : size;
}

static size_t on_bytes(char *bytes, size_t one, size_t count, void *userdata)
{
    struct transfer *transfer = userdata;
    const struct lattice__fetch *fetch = transfer->fetch;
    struct lattice__fetched *fetched = transfer->fetched;
    size_t size = one * count;
    transfer->curl->easy_getinfo(transfer->curl->easy, CURLINFO_RESPONSE_CODE, &fetched->status);
    if (fetch->sink && fetched->status / 100 == 2) {
        transfer->status = fetch->sink(fetch->userdata, bytes, size, transfer->error);
        return transfer->status == LATTICE_OK ? count : 0;
    }
    if (size > (fetch->limit_bytes ? fetch->limit_bytes : USUAL_LIMIT_BYTES) - fetched->body.size)
        return 0;
    lattice__buffer_append(&fetched->body, bytes, size);
    return count;
}

static size_t on_room_for_body(char *room, size_t one, size_t count, void *userdata)
{
    struct transfer *transfer = userdata;
    const struct lattice__fetch *fetch = transfer->fetch;
    size_t size = (size_t)LESSER(one * count, fetch->source_bytes - transfer->sent_bytes);
    if (size)
        transfer->status =
            fetch->source(fetch->userdata, transfer->sent_bytes, room, size, transfer->error);
    transfer->sent_bytes += size;
    return transfer->status == LATTICE_OK ? size : CURL_READFUNC_ABORT;
}

/* libcurl sends the body again if a connection that it had kept turns out to be closed. */
static int on_rewind(void *userdata, curl_off_t offset, int origin)
{
    if (origin != SEEK_SET)
        return CURL_SEEKFUNC_CANTSEEK;
    ((struct transfer *)userdata)->sent_bytes = (uint64_t)offset;
    return CURL_SEEKFUNC_OK;
}

static lattice_status list_headers(const struct lattice__curl *curl, const char *const *headers,
                                   struct curl_slist **list, lattice_error *error)
{
    for (; headers && *headers; headers++) {
        if (strpbrk(*headers, "\r\n"))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Take it out.",
                                 "the header %.*s has a line break", (int)strcspn(*headers, ":"),
                                 *headers);
        struct curl_slist *longer = curl->slist_append(*list, *headers);
        if (!longer)
            return lattice__fail_nomem(error);
        *list = longer;
    }
    return LATTICE_OK;
}

static void set_limits(const struct lattice__curl *curl, uint64_t limit_ms, struct watch *watch)
{
    CURL *easy = curl->easy;
    curl->easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    if (!limit_ms && !watch->stall_ms)
        limit_ms = USUAL_LIMIT_MS;
    curl->easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)limit_ms);
    curl->easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)watch->stall_ms);
    curl->easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl->easy_setopt(easy, CURLOPT_XFERINFODATA, watch);
    curl->easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
}

static void set_source(const struct lattice__curl *curl, struct transfer *transfer)
{
    CURL *easy = curl->easy;
    curl->easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl->easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)STREAM_BUFFER_BYTES);
    curl->easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)transfer->fetch->source_bytes);
    curl->easy_setopt(easy, CURLOPT_READFUNCTION, on_room_for_body);
    curl->easy_setopt(easy, CURLOPT_READDATA, transfer);
    curl->easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    curl->easy_setopt(easy, CURLOPT_SEEKDATA, transfer);
}

static void set_options(const struct lattice__curl *curl, const struct lattice__fetch *fetch,
                        struct curl_slist *headers, struct transfer *transfer)
{
    CURL *easy = curl->easy;
    set_limits(curl, fetch->limit_ms, &transfer->watch);
    curl->easy_setopt(easy, CURLOPT_URL, fetch->url);
    curl->easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl->easy_setopt(easy, CURLOPT_USERAGENT, "lattice/" LATTICE_VERSION);
    curl->easy_setopt(easy, CURLOPT_CUSTOMREQUEST, fetch->method);
    curl->easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl->easy_setopt(easy, CURLOPT_SSLCERT, fetch->cert_file);
    curl->easy_setopt(easy, CURLOPT_SSLKEY, fetch->key_file);
    curl->easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl->easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl->easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl->easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl->easy_setopt(easy, CURLOPT_PATH_AS_IS, (long)fetch->is_path_exact);
    if (fetch->method && strcmp(fetch->method, "HEAD") == 0)
        curl->easy_setopt(easy, CURLOPT_NOBODY, 1L);
    if (fetch->sink)
        curl->easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)STREAM_BUFFER_BYTES);
    if (fetch->source)
        set_source(curl, transfer);
    if (fetch->body)
        curl->easy_setopt(easy, CURLOPT_POSTFIELDS, fetch->body);
    if (fetch->ca_file)
        curl->easy_setopt(easy, CURLOPT_CAINFO, fetch->ca_file);
    if (fetch->is_direct)
        curl->easy_setopt(easy, CURLOPT_PROXY, "");
}

static lattice_status describe_failure(const struct lattice__curl *curl, CURLcode code,
                                       const char *reason, lattice_error *error)
{
    reason = *reason ? reason : curl->easy_strerror(code);
    if (code == CURLE_UNSUPPORTED_PROTOCOL && strstr(reason, "HTTP/0.9"))
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Check its port.",
                             "what answers there does not speak HTTP");
    switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
        return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the call was stopped");
    case CURLE_WRITE_ERROR:
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "the answer is too long");
    case CURLE_OPERATION_TIMEDOUT:
        return lattice__fail(error, LATTICE_ERR_TIMEOUT, "", "%s", reason);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
        return lattice__fail(error, LATTICE_ERR_INVALID, "Start it with https:// or http://.",
                             "the URL is malformed");
    default:
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "", "%s", reason);
    }
}

static lattice_status conclude(const struct transfer *transfer, CURLcode code, const char *reason)
{
    transfer->fetched->is_untrusted =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    transfer->fetched->has_callback_failed = transfer->status != LATTICE_OK;
    if (transfer->status != LATTICE_OK || code == CURLE_OK)
        return transfer->status;
    if (transfer->watch.has_stalled)
        return lattice__fail(transfer->error, LATTICE_ERR_TIMEOUT, "",
                             "nothing was sent or received for %g s",
                             (double)transfer->watch.stall_ms / 1000);
    return describe_failure(transfer->curl, code, reason, transfer->error);
}

lattice_status lattice__curl_fetch(struct lattice__curl *curl, const struct lattice__fetch *fetch,
                                   struct lattice__fetched *fetched, lattice_error *error)
{
    struct transfer transfer = {
        curl, fetch, fetched, { fetch->cancel_fd, fetch->stall_ms }, .error = error
    };
    struct curl_slist *headers = NULL;
    char reason[CURL_ERROR_SIZE] = "";
    curl_off_t retry_after_seconds = 0;
    lattice__buffer_append_text(&fetched->body, "");
    lattice_status status = list_headers(curl, fetch->headers, &headers, error);
    if (status == LATTICE_OK) {
        set_options(curl, fetch, headers, &transfer);
        curl->easy_setopt(curl->easy, CURLOPT_ERRORBUFFER, reason);
        status = conclude(&transfer, curl->easy_perform(curl->easy), reason);
        curl->easy_getinfo(curl->easy, CURLINFO_RESPONSE_CODE, &fetched->status);
        curl->easy_getinfo(curl->easy, CURLINFO_RETRY_AFTER, &retry_after_seconds);
        fetched->retry_after_ms = (uint64_t)GREATER(retry_after_seconds, 0) * 1000;
        curl->easy_reset(curl->easy);
    }
    curl->slist_free_all(headers);
    if (status == LATTICE_OK && (fetched->body.failed || fetched->headers.failed))
        return lattice__fail_nomem(error);
    return status;
}

struct dialogue {
    const char *unsent;
    struct lattice__mailed *mailed;
    struct watch watch;
    bool has_sent_text;
};

static size_t on_room(char *room, size_t one, size_t size, void *userdata)
{
    struct dialogue *dialogue = userdata;
    size = strnlen(dialogue->unsent, one * size);
    memcpy(room, dialogue->unsent, size);
    dialogue->unsent += size;
    dialogue->has_sent_text = true;
    return size;
}

static size_t on_reply(char *line, size_t one, size_t size, void *userdata)
{
    struct lattice__mailed *mailed = ((struct dialogue *)userdata)->mailed;
    size_t length = one * size;
    while (length && (line[length - 1] == '\r' || line[length - 1] == '\n'))
        length--;
    if (length >= 3 && (*line == '4' || *line == '5'))
        lattice__text_format(mailed->objection, sizeof(mailed->objection), "%.*s", (int)length,
                             line);
    return size;
}

static void set_mail_options(const struct lattice__curl *curl, const struct lattice__mail *mail,
                             struct curl_slist *recipients, struct dialogue *dialogue)
{
    CURL *easy = curl->easy;
    set_limits(curl, mail->limit_ms, &dialogue->watch);
    curl->easy_setopt(easy, CURLOPT_URL, mail->url);
    curl->easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "smtp,smtps");
    curl->easy_setopt(easy, CURLOPT_PROXY, "");
    /* Mail servers soon close an idle connection. */
    curl->easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    curl->easy_setopt(easy, CURLOPT_USE_SSL,
                      (long)(mail->may_be_clear ? CURLUSESSL_NONE : CURLUSESSL_ALL));
    curl->easy_setopt(easy, CURLOPT_USERNAME, mail->user);
    curl->easy_setopt(easy, CURLOPT_PASSWORD, mail->password);
    curl->easy_setopt(easy, CURLOPT_MAIL_FROM, mail->from);
    curl->easy_setopt(easy, CURLOPT_MAIL_RCPT, recipients);
    curl->easy_setopt(easy, CURLOPT_MAIL_RCPT_ALLLOWFAILS, 1L);
    curl->easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl->easy_setopt(easy, CURLOPT_READFUNCTION, on_room);
    curl->easy_setopt(easy, CURLOPT_READDATA, dialogue);
    curl->easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_reply);
    curl->easy_setopt(easy, CURLOPT_HEADERDATA, dialogue);
    if (mail->ca_file)
        curl->easy_setopt(easy, CURLOPT_CAINFO, mail->ca_file);
}

lattice_status lattice__curl_mail(struct lattice__curl *curl, const struct lattice__mail *mail,
                                  struct lattice__mailed *mailed, lattice_error *error)
{
    struct dialogue dialogue = { mail->text, mailed, { mail->cancel_fd } };
    struct curl_slist *recipients = NULL;
    char reason[CURL_ERROR_SIZE] = "";
    *mailed = (struct lattice__mailed){ 0 };
    lattice_status status = list_headers(curl, mail->to, &recipients, error);
    if (status == LATTICE_OK) {
        set_mail_options(curl, mail, recipients, &dialogue);
        curl->easy_setopt(curl->easy, CURLOPT_ERRORBUFFER, reason);
        CURLcode code = curl->easy_perform(curl->easy);
        status = code == CURLE_OK ? LATTICE_OK : describe_failure(curl, code, reason, error);
        mailed->is_about_mail =
            *mailed->objection && (code == CURLE_SEND_ERROR || dialogue.has_sent_text);
        /* The server's words may repeat what it was sent. */
        if (code == CURLE_LOGIN_DENIED)
            mailed->objection[0] = '\0';
        curl->easy_reset(curl->easy);
    }
    curl->slist_free_all(recipients);
    return status;
}

#include "system/net/curl.h"

#include <dlfcn.h>
#include <poll.h>
#include <string.h>

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    USUAL_LIMIT_MS = 10000,
    USUAL_LIMIT_BYTES = 8 << 20,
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
static const struct {
    const char *name;
    size_t offset;
} symbols[] = { FUNCTIONS(SYMBOL) };

lattice_status lattice__curl_new(struct lattice__curl **out, lattice_error *error)
{
    OWNED(lattice__curl_free) struct lattice__curl *curl = lattice__calloc(1, sizeof(*curl));
    if (!curl)
        return lattice__fail_nomem(error);
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_NODELETE), *found = library;
    for (size_t i = 0; found && i < ARRAY_LENGTH(symbols); i++) {
        found = dlsym(library, symbols[i].name);
        memcpy((char *)curl + symbols[i].offset, &found, sizeof(found));
    }
    if (!found)
        lattice__describe(error, LATTICE_ERR_SYSTEM, "Install libcurl.",
                          "cannot call other services: %s", dlerror());
    if (library)
        dlclose(library);
    if (!found)
        return LATTICE_ERR_SYSTEM;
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
}

struct transfer {
    struct lattice__buffer *body;
    size_t limit_bytes;
};

static size_t on_bytes(char *bytes, size_t one, size_t size, void *userdata)
{
    const struct transfer *transfer = userdata;
    if (one * size > transfer->limit_bytes - transfer->body->size)
        return 0;
    lattice__buffer_append(transfer->body, bytes, one * size);
    return size;
}

static int on_progress(void *userdata, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return poll(&(struct pollfd){ *(const int *)userdata, POLLIN }, 1, 0) > 0;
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

static void set_limits(const struct lattice__curl *curl, uint64_t limit_ms, const int *cancel_fd)
{
    CURL *easy = curl->easy;
    curl->easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl->easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)(limit_ms ? limit_ms : USUAL_LIMIT_MS));
    curl->easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl->easy_setopt(easy, CURLOPT_XFERINFODATA, cancel_fd);
    curl->easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
}

static void set_options(const struct lattice__curl *curl, const struct lattice__fetch *fetch,
                        struct curl_slist *headers, struct transfer *transfer)
{
    CURL *easy = curl->easy;
    set_limits(curl, fetch->limit_ms, &fetch->cancel_fd);
    curl->easy_setopt(easy, CURLOPT_URL, fetch->url);
    curl->easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl->easy_setopt(easy, CURLOPT_USERAGENT, "lattice/" LATTICE_VERSION);
    curl->easy_setopt(easy, CURLOPT_CUSTOMREQUEST, fetch->method);
    curl->easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl->easy_setopt(easy, CURLOPT_SSLCERT, fetch->cert_file);
    curl->easy_setopt(easy, CURLOPT_SSLKEY, fetch->key_file);
    curl->easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl->easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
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

lattice_status lattice__curl_fetch(struct lattice__curl *curl, const struct lattice__fetch *fetch,
                                   struct lattice__fetched *fetched, lattice_error *error)
{
    struct transfer transfer = { &fetched->body,
                                 fetch->limit_bytes ? fetch->limit_bytes : USUAL_LIMIT_BYTES };
    struct curl_slist *headers = NULL;
    char reason[CURL_ERROR_SIZE] = "";
    curl_off_t retry_after_seconds = 0;
    lattice__buffer_append_text(&fetched->body, "");
    lattice_status status = list_headers(curl, fetch->headers, &headers, error);
    if (status == LATTICE_OK) {
        set_options(curl, fetch, headers, &transfer);
        curl->easy_setopt(curl->easy, CURLOPT_ERRORBUFFER, reason);
        CURLcode code = curl->easy_perform(curl->easy);
        status = code == CURLE_OK ? LATTICE_OK : describe_failure(curl, code, reason, error);
        curl->easy_getinfo(curl->easy, CURLINFO_RESPONSE_CODE, &fetched->status);
        curl->easy_getinfo(curl->easy, CURLINFO_RETRY_AFTER, &retry_after_seconds);
        fetched->retry_after_ms = (uint64_t)GREATER(retry_after_seconds, 0) * 1000;
        curl->easy_reset(curl->easy);
    }
    curl->slist_free_all(headers);
    return status == LATTICE_OK && fetched->body.failed ? lattice__fail_nomem(error) : status;
}

struct dialogue {
    const char *unsent;
    struct lattice__mailed *mailed;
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
    set_limits(curl, mail->limit_ms, &mail->cancel_fd);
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
    struct dialogue dialogue = { mail->text, mailed };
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

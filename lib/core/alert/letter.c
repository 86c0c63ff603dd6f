#include "core/alert/letter.h"

#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/base64.h"
#include "base/text.h"
#include "core/message/mail.h"

enum {
    LONGEST_SUBJECT = 900,
    WORD_BYTES = 39, /* In base64 and after "Subject: ", within the 76 columns of RFC 2047. */
    LONGEST_BODY_LINE = 72,
};

static bool is_plain(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (*at & 0x80)
            return false;
    }
    return !strstr(text, "=?");
}

static void write_subject(const char *given, struct lattice__buffer *mail)
{
    char subject[LONGEST_SUBJECT + 1];
    lattice__text_format(subject, sizeof(subject), "%s", given);
    lattice__buffer_append_text(mail, "Subject:");
    if (is_plain(subject)) {
        lattice__buffer_format(mail, " %s\r\n", subject);
        return;
    }
    for (const char *at = subject; *at;) {
        size_t size = strnlen(at, WORD_BYTES);
        while ((at[size] & 0xc0) == 0x80)
            size--;
        lattice__buffer_append_text(mail, " =?UTF-8?B?");
        lattice__base64_encode(at, size, LATTICE__BASE64_STANDARD, mail);
        lattice__buffer_append_text(mail, "?=\r\n");
        at += size;
    }
}

static void write_date(uint64_t ms, struct lattice__buffer *mail)
{
    static const char days[] = "SunMonTueWedThuFriSat";
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm utc = { 0 };
    gmtime_r(&(time_t){ (time_t)(ms / 1000) }, &utc);
    lattice__buffer_format(mail, "Date: %.3s, %02d %.3s %d %02d:%02d:%02d +0000\r\n",
                           &days[3 * (size_t)utc.tm_wday], utc.tm_mday,
                           &months[3 * (size_t)utc.tm_mon], utc.tm_year + 1900, utc.tm_hour,
                           utc.tm_min, utc.tm_sec);
}

static void write_quoted_printable(const char *text, struct lattice__buffer *mail)
{
    for (size_t start = mail->size; *text; text++) {
        if (*text == '\n' || mail->size - start >= LONGEST_BODY_LINE) {
            lattice__buffer_append_text(mail, *text == '\n' ? "\r\n" : "=\r\n");
            start = mail->size;
        }
        bool is_last = !text[1] || text[1] == '\n';
        if ((*text > ' ' && *text <= '~' && *text != '=') || (*text == ' ' && !is_last))
            lattice__buffer_append(mail, text, 1);
        else if (*text != '\n')
            lattice__buffer_format(mail, "=%02X", (unsigned char)*text);
    }
}

void lattice__letter_write(const PB(Letter) *letter, const char *from, struct lattice__buffer *mail)
{
    write_date(letter->time_ms, mail);
    lattice__buffer_format(mail, "From: %s\r\nTo:", from);
    for (const char *at = letter->to; *at;) {
        size_t size = strcspn(at, ",");
        size += at[size] == ',';
        lattice__buffer_format(mail, " %.*s\r\n", (int)size, at);
        at += size;
    }
    write_subject(letter->subject, mail);
    lattice__buffer_format(mail,
                           "Message-ID: <lattice.%s%s>\r\n"
                           "Auto-Submitted: auto-generated\r\n"
                           "MIME-Version: 1.0\r\n"
                           "Content-Type: text/plain; charset=UTF-8\r\n"
                           "Content-Transfer-Encoding: quoted-printable\r\n\r\n",
                           letter->id, strchr(from, '@'));
    write_quoted_printable(letter->body, mail);
}

static bool is_allowed(const struct lattice__mail_rules *rules, const char *domain)
{
    for (const char *const *each = rules->allowed_domains; each && *each; each++) {
        bool is_pattern = **each == '*';
        size_t size = strlen(*each + is_pattern);
        size_t skipped = is_pattern && strlen(domain) > size ? strlen(domain) - size : 0;
        if (strcasecmp(domain + skipped, *each + is_pattern) == 0)
            return true;
    }
    return !rules->allowed_domains || strcasecmp(domain, rules->domain) == 0;
}

bool lattice__recipient_next(const struct lattice__mail_rules *rules, const char **cursor,
                             struct lattice__recipient *address)
{
    size_t size = strcspn(*cursor, ",");
    if (!**cursor)
        return false;
    bool is_bare = !memchr(*cursor, '@', size);
    lattice__text_format(address->text, sizeof(address->text), "%.*s%s%s", (int)size, *cursor,
                         is_bare ? "@" : "", is_bare ? rules->domain : "");
    *cursor += size + ((*cursor)[size] == ',');
    /* An account's name has not been checked as an address. */
    const char *at = strchr(address->text, '@');
    address->is_allowed = at && lattice__mail_users_check(address->text, NULL) == LATTICE_OK &&
                          is_allowed(rules, at + 1);
    return true;
}

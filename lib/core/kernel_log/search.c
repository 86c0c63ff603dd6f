#include "core/kernel_log/search.h"

#include <lattice/kernel_log.h>

/* Each has three telling bytes at the given offset, which the search compares at sixteen places at
 * once. Colours fall between the words of a message, so no keyword spans a likely place for one. */
#define KEYWORDS(X)     \
    X("NVRM", 0)        \
    X("SXid", 0)        \
    X("mlx5", 1)        \
    X("AER", 0)         \
    X("Bus Error", 2)   \
    X("amdgpu", 1)      \
    X("soft lockup", 7) \
    X("reset executed", 10)

#define AS_ROW(text, offset) { text, sizeof(text) - 1, offset },
static const struct keyword {
    const char *text;
    size_t size, offset;
} keywords[] = { KEYWORDS(AS_ROW) };

typedef char lanes __attribute__((vector_size(16)));

const char *lattice_kernel_log_keyword(size_t index)
{
    return index < ARRAY_LENGTH(keywords) ? keywords[index].text : NULL;
}

static inline lanes load(const char *bytes)
{
    lanes loaded;
    memcpy(&loaded, bytes, sizeof(loaded));
    return loaded;
}

static inline bool has_any(lanes marks)
{
    uint64_t halves[2];
    memcpy(halves, &marks, sizeof(halves));
    return (halves[0] | halves[1]) != 0;
}

static const char *keyword_around(struct span text, const char *at)
{
    for (const struct keyword *each = keywords; each < keywords + ARRAY_LENGTH(keywords); each++) {
        if (*at == each->text[each->offset] && (size_t)(at - text.at) >= each->offset &&
            (size_t)(text.end - at) >= each->size - each->offset &&
            memcmp(at - each->offset, each->text, each->size) == 0)
            return at - each->offset;
    }
    return NULL;
}

const char *lattice__kernel_find_keyword(struct span text)
{
    const char *at = text.at, *found;
    for (; (size_t)(text.end - at) >= sizeof(lanes) + 2; at += sizeof(lanes)) {
        lanes first = load(at), second = load(at + 1), third = load(at + 2), marks = { 0 };
#define MARK(word, offset)                                                          \
    marks |= (lanes)((first == (word)[offset]) & (second == (word)[(offset) + 1]) & \
                     (third == (word)[(offset) + 2]));
        KEYWORDS(MARK)
        if (__builtin_expect(!has_any(marks), 1))
            continue;
        for (size_t i = 0; i < sizeof(lanes); i++) {
            if (marks[i] && (found = keyword_around(text, at + i)))
                return found;
        }
    }
    for (; at < text.end; at++) {
        if ((found = keyword_around(text, at)))
            return found;
    }
    return text.end;
}

uint64_t lattice__kernel_count_lines(struct span text)
{
    enum {
        MOST_PER_LANE = 127
    };
    uint64_t count = 0;
    while (span_size(text) >= sizeof(lanes)) {
        lanes counts = { 0 };
        for (size_t left = LESSER(span_size(text) / sizeof(lanes), MOST_PER_LANE); left; left--) {
            counts -= (lanes)(load(text.at) == '\n');
            text.at += sizeof(lanes);
        }
        for (size_t i = 0; i < sizeof(lanes); i++)
            count += (uint64_t)counts[i];
    }
    for (; text.at < text.end; text.at++)
        count += *text.at == '\n';
    return count;
}

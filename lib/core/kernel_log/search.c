#include "core/kernel_log/search.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <lattice/kernel_log.h>

/* Each has three telling bytes at the given offset, which the search compares at many places at
 * once. Colours fall between the words of a message, and so can odd spaces, so none spans two. */
#define KEYWORDS(X)   \
    X("NVRM", 0)      \
    X("SXid", 0)      \
    X("mlx5", 1)      \
    X("AER", 0)       \
    X("severity=", 6) \
    X("amdgpu", 1)    \
    X("lockup", 2)    \
    X("executed:", 2)

#define AS_ROW(text, offset) { text, sizeof(text) - 1, offset },
static const struct keyword {
    const char *text;
    size_t size, offset;
} keywords[] = { KEYWORDS(AS_ROW) };
_Static_assert(ARRAY_LENGTH(keywords) <= 8, "the sieve has a bit for each");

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

void lattice__kernel_make_sieve(struct keyword_sieve *zeroed)
{
    for (size_t i = 0; i < ARRAY_LENGTH(keywords); i++) {
        for (size_t place = 0; place < 3; place++) {
            uint8_t byte = (uint8_t)keywords[i].text[keywords[i].offset + place];
            zeroed->low[place][byte & 0xf] |= (uint8_t)(1 << i);
            zeroed->high[place][byte >> 4] |= (uint8_t)(1 << i);
        }
    }
#ifdef __x86_64__
    zeroed->is_usable = __builtin_cpu_supports("avx2");
#endif
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static inline __m256i sift(const struct keyword_sieve *sieve,
                                                           const char *at, size_t place)
{
    __m256i bytes = _mm256_loadu_si256((const void *)(at + place));
    __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)sieve->low[place]));
    __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)sieve->high[place]));
    /* The first look-up gives 0 for a byte beyond ASCII, so its index needs no mask. */
    return _mm256_shuffle_epi8(low, bytes) &
           _mm256_shuffle_epi8(high, _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(0xf));
}

/* Gives NULL, and leaves `*next` near the end, if it finds none. */
__attribute__((target("avx2"))) static const char *
find_with_sieve(const struct keyword_sieve *sieve, struct span text, const char **next)
{
    const char *at = text.at, *found;
    for (; (size_t)(text.end - at) >= sizeof(__m256i) + 2; at += sizeof(__m256i)) {
        __m256i fitting = sift(sieve, at, 0) & sift(sieve, at, 1) & sift(sieve, at, 2);
        uint32_t marks =
            ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(fitting, _mm256_setzero_si256()));
        for (; __builtin_expect(marks != 0, 0); marks &= marks - 1) {
            if ((found = keyword_around(text, at + __builtin_ctz(marks))))
                return found;
        }
    }
    *next = at;
    return NULL;
}
#endif

const char *lattice__kernel_find_keyword(const struct keyword_sieve *sieve, struct span text)
{
    const char *at = text.at, *found;
#ifdef __x86_64__
    if (sieve->is_usable && (found = find_with_sieve(sieve, text, &at)))
        return found;
#else
    (void)sieve;
#endif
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
#pragma GCC unroll 4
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

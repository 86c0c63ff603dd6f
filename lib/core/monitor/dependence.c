/* Differences between blocks (Haar wavelets) see correlation at every point, and a lasting shift
 * only where it starts. So a fault does not hide itself, as it would in the variance of block
 * means. */
#include "core/monitor/dependence.h"

#include <math.h>

#include "base/macros.h"
#include "core/monitor/bounds.h"

#define MEMORY_SCORES 32768.0
/* No pair counts for more than this many times the variance of the next finer scale. */
#define LARGEST_SHARE 9.0
/* Independent scores pass this at a scale less than once in 10,000 times. */
#define CONVINCING_SURPRISE 9.2
/* The estimate is noisy, and sees nothing coarser than its last scale. */
#define MARGIN 1.5

void lattice__dependence_add(struct dependence *dependence, uint64_t index, double score)
{
    double sum = score, finer = 1;
    for (int scale = 0; scale < DEPENDENCE_SCALES; scale++) {
        if (!(index >> scale & 1)) {
            dependence->first_half[scale] = sum;
            return;
        }
        double span = 2 << scale, difference = sum - dependence->first_half[scale];
        double square = LESSER(difference * difference / span, LARGEST_SHARE * finer);
        double *pairs = &dependence->pairs[scale], *variance = &dependence->variance[scale];
        *pairs = LESSER(*pairs + 1, MEMORY_SCORES / span);
        *variance += (square - *variance) / *pairs;
        finer = GREATER(*variance, 1);
        sum += dependence->first_half[scale];
    }
}

double lattice__dependence_factor(const struct dependence *dependence)
{
    double largest = 1;
    int last_trusted = -1;
    for (int scale = 0; scale < DEPENDENCE_SCALES; scale++) {
        double shape = dependence->pairs[scale] / 2;
        if (lattice__gamma_surprise(shape, shape * dependence->variance[scale]) >
            CONVINCING_SURPRISE)
            last_trusted = LESSER(scale + 2, DEPENDENCE_SCALES - 1);
    }
    for (int scale = 0; scale <= last_trusted; scale++)
        largest = fmax(largest, dependence->variance[scale]);
    return 1 + MARGIN * (largest - 1);
}

void lattice__dependence_code(struct codec *codec, struct dependence *dependence)
{
    lattice__codec_reals(codec, dependence->first_half, DEPENDENCE_SCALES);
    lattice__codec_reals(codec, dependence->variance, DEPENDENCE_SCALES);
    lattice__codec_reals(codec, dependence->pairs, DEPENDENCE_SCALES);
    for (int scale = 0; codec->is_reading && scale < DEPENDENCE_SCALES; scale++)
        codec->failed |= !(dependence->pairs[scale] >= 0 && dependence->variance[scale] >= 0 &&
                           dependence->variance[scale] <= MEMORY_SCORES);
}

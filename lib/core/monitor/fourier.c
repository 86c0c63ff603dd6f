#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/monitor/samples.h"

static struct phasor times(struct phasor a, struct phasor b)
{
    return (struct phasor){ a.real * b.real - a.imaginary * b.imaginary,
                            a.real * b.imaginary + a.imaginary * b.real };
}

static struct phasor conjugate(struct phasor a)
{
    return (struct phasor){ a.real, -a.imaginary };
}

static struct phasor turned_by(double angle)
{
    return (struct phasor){ cos(angle), sin(angle) };
}

static void reverse_index_bits(struct phasor *values, size_t count)
{
    for (size_t i = 1, reversed = 0; i < count; i++) {
        size_t bit = count / 2;
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            struct phasor kept = values[i];
            values[i] = values[reversed];
            values[reversed] = kept;
        }
    }
}

void lattice__fourier_transform(struct phasor *values, size_t count)
{
    reverse_index_bits(values, count);
    for (size_t half = 1; half < count; half *= 2) {
        for (size_t k = 0; k < half; k++) {
            struct phasor turn = turned_by(-PI * (double)k / (double)half);
            for (size_t i = k; i < count; i += 2 * half) {
                struct phasor even = values[i], odd = times(values[i + half], turn);
                values[i] = (struct phasor){ even.real + odd.real, even.imaginary + odd.imaginary };
                values[i + half] =
                    (struct phasor){ even.real - odd.real, even.imaginary - odd.imaginary };
            }
        }
    }
}

/* Bluestein's method: a transform of any length is a convolution with a chirp. This gives the right
 * magnitudes only. Both arrays have `padded` items, which are zero beyond the values. */
static void transform_by_chirp(struct phasor *values, size_t count, struct phasor *chirp,
                               size_t padded)
{
    for (size_t i = 0, square = 0; i < count; square = (square + 2 * i + 1) % (2 * count), i++) {
        chirp[i] = chirp[(padded - i) % padded] = turned_by(PI * (double)square / (double)count);
        values[i] = times(values[i], conjugate(chirp[i]));
    }
    lattice__fourier_transform(values, padded);
    lattice__fourier_transform(chirp, padded);
    struct phasor scale = { 1 / (double)padded, 0 };
    for (size_t i = 0; i < padded; i++)
        values[i] = conjugate(times(times(values[i], chirp[i]), scale));
    lattice__fourier_transform(values, padded);
}

lattice_status lattice_periodogram(const double *values, size_t count, double *powers,
                                   lattice_error *error)
{
    TRY(lattice__samples_check("the series", values, count, 2, error));
    if (!powers)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "powers is NULL");
    size_t padded = 1;
    while (padded < (is_power_of_two(count) ? count : 2 * count))
        padded *= 2;
    OWNED(lattice_free) struct phasor *work = lattice__calloc(2 * padded, sizeof(*work));
    if (!work)
        return lattice__fail_nomem(error);

    double mean = 0;
    for (size_t i = 0; i < count; i++)
        mean += values[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        work[i].real = values[i] - mean;
    if (padded == count)
        lattice__fourier_transform(work, count);
    else
        transform_by_chirp(work, count, work + padded, padded);
    for (size_t i = 0; i <= count / 2; i++) {
        double sides = i == 0 || 2 * i == count ? 1 : 2;
        double power = work[i].real * work[i].real + work[i].imaginary * work[i].imaginary;
        powers[i] = sides * power / (double)count;
    }
    return LATTICE_OK;
}

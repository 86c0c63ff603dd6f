/* Numbers as text, the same in every locale. */
#ifndef LATTICE_REPLAY_FIGURES_H
#define LATTICE_REPLAY_FIGURES_H

#include "core/replay/outcome.h"

struct lattice__figure {
    char text[48];
};

/* For programs: at most `decimals`, up to 6, without trailing zeros. */
struct lattice__figure lattice__decimal(double value, int decimals);
/* For people, such as "28,481", "2.1 h" or "82.3%". NaN is "-". */
struct lattice__figure lattice__figure(double value, enum lattice__unit unit);
/* Such as "+20%"; empty if the two are equal or cannot be compared. */
struct lattice__figure lattice__figure_change(double value, double baseline);

#endif

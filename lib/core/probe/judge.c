#include "core/probe/judge.h"

#include <stdarg.h>
#include <string.h>

#include "base/text.h"

enum {
    LEAST_VOTERS = 3
};

void lattice__finding_note(struct lattice__finding *finding, const char *format, ...)
{
    char clause[sizeof(finding->detail)];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(clause, sizeof(clause), format, arguments);
    va_end(arguments);
    size_t used = strlen(finding->detail);
    lattice__text_format(finding->detail + used, sizeof(finding->detail) - used, "%s%s",
                         used ? "; " : "", clause);
}

/* What a unit is voting for. */
static uint64_t choice_of(const struct lattice__ballot *ballot, bool has_answer)
{
    return has_answer ? ballot->voted : lattice__hash_step(ballot->voted, ballot->exact);
}

static bool is_plainly_wrong(const struct lattice__ballot *ballot, const uint64_t *answer)
{
    return ballot->is_wrong || (answer && ballot->exact != *answer);
}

struct vote {
    uint64_t choice;
    size_t voters, backers;
};

/* A unit has one vote however many blocks it ran, and none if it is known to be wrong. */
static struct vote take_vote(const struct lattice__tally *tally, const uint64_t *answer)
{
    struct vote vote = { 0 };
    size_t count = lattice__tally_count_units(tally), lead = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_plainly_wrong(&tally->ballots[i], answer))
            continue;
        uint64_t choice = choice_of(&tally->ballots[i], answer);
        vote.choice = lead ? vote.choice : choice;
        lead = choice == vote.choice ? lead + 1 : lead - 1;
        vote.voters++;
    }
    for (size_t i = 0; i < count; i++)
        vote.backers += !is_plainly_wrong(&tally->ballots[i], answer) &&
                        choice_of(&tally->ballots[i], answer) == vote.choice;
    return vote;
}

static void note_wrong_units(struct lattice__finding *finding, lattice_probe probe, size_t count)
{
    const char *noun = probe == LATTICE_PROBE_MEMORY ? "slice" : "unit";
    const lattice_unit_result *first = finding->units;
    while (first->outcome != LATTICE_PROBE_MISMATCH)
        first++;
    if (count == 1)
        lattice__finding_note(finding, "%s %u gave a wrong answer", noun, first->unit);
    else
        lattice__finding_note(finding, "%s %u and %zu more gave wrong answers", noun, first->unit,
                              count - 1);
}

void lattice__judge(const struct lattice__tally *tally, const struct lattice__launch *launch,
                    const uint64_t *answer, struct lattice__finding *finding)
{
    struct vote vote = take_vote(tally, answer);
    bool has_majority = 2 * vote.backers > vote.voters;
    /* The special functions have only loose bounds besides the vote. */
    bool lacks_voters =
        answer && launch->kernel == LATTICE_PROBE_TRANSCENDENTAL && vote.voters < LEAST_VOTERS;
    size_t wrong_units = 0;
    bool moved_wrongly = false;
    finding->unit_count = 0;
    finding->digest =
        lattice__hash_step(lattice__hash_step(launch->seed, answer ? *answer : 0), vote.choice);
    for (size_t i = 0; i < tally->count; i++) {
        const struct lattice__ballot *ballot = &tally->ballots[i];
        bool dissents = choice_of(ballot, answer) != vote.choice;
        bool is_wrong = is_plainly_wrong(ballot, answer) || (has_majority && dissents);
        if (is_wrong || dissents)
            finding->digest =
                lattice__hash_step(finding->digest + ballot->unit + 1, choice_of(ballot, false));
        if (ballot->unit == MOVED_UNIT) {
            moved_wrongly = is_wrong;
            continue;
        }
        wrong_units += is_wrong;
        finding->units[finding->unit_count++] = (lattice_unit_result){
            ballot->unit,
            is_wrong                        ? LATTICE_PROBE_MISMATCH
            : has_majority && !lacks_voters ? LATTICE_PROBE_PASSED
                                            : LATTICE_PROBE_INCONCLUSIVE,
        };
    }

    bool is_split = vote.voters && !has_majority;
    if (wrong_units)
        note_wrong_units(finding, launch->kernel, wrong_units);
    if (moved_wrongly)
        lattice__finding_note(finding, "work that moved between units gave a wrong answer");
    if (is_split)
        lattice__finding_note(finding, "the units disagree, with no majority");
    else if (lacks_voters && !wrong_units)
        lattice__finding_note(finding, "a vote needs %d units", LEAST_VOTERS);
    if (tally->lost_blocks)
        lattice__finding_note(finding, "%u blocks left no record", tally->lost_blocks);
    if (finding->unit_count < finding->expected_unit_count)
        lattice__finding_note(finding, "reached %zu of %zu units", finding->unit_count,
                              finding->expected_unit_count);

    /* Cores that disagree cannot all be right, whereas a GPU's vote rests on an assumption. */
    if (wrong_units || moved_wrongly || (is_split && !answer))
        finding->outcome = LATTICE_PROBE_MISMATCH;
    else if (!has_majority || lacks_voters || tally->lost_blocks)
        finding->outcome = LATTICE_PROBE_INCONCLUSIVE;
    else
        finding->outcome = LATTICE_PROBE_PASSED;
}

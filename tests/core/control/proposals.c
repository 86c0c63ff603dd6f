#include "proposals.h"

lattice_command uncommitted[1 << 15];
size_t uncommitted_count;
uint64_t now_ms;

lattice_status propose(PB(Command) *command, void *unused, lattice_error *error)
{
    (void)unused;
    command->time_ms = now_ms;
    ck_assert_uint_lt(uncommitted_count, ARRAY_LENGTH(uncommitted));
    return lattice__command_pack(command, &uncommitted[uncommitted_count++], error);
}

void lose_proposals(void)
{
    while (uncommitted_count)
        lattice_free(uncommitted[--uncommitted_count].data);
}

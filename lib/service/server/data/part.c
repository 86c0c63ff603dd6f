#include "service/server/session.h"

const struct lattice__server_part lattice__leader_data = { 0 };

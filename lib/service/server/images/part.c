#include "service/server/session.h"

const struct lattice__server_part lattice__leader_images = { 0 };

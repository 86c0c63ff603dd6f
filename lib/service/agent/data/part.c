#include "service/agent/agent.h"

const struct lattice__agent_part lattice__data_part = { 0 };

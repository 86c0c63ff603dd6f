#include "service/agent/agent.h"

const struct lattice__agent_part lattice__checkpoint_part = { 0 };

#include "service/agent/agent.h"

const struct lattice__agent_part lattice__enclosure_part = { 0 };

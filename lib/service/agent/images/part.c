#include "service/agent/agent.h"

const struct lattice__agent_part lattice__image_part = { 0 };

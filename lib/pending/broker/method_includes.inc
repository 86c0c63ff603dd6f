#include "service/server/checkpoints/checkpoints.h"

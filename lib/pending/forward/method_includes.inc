#include "service/server/forward/forward.h"

#include "service/server/data/data.h"

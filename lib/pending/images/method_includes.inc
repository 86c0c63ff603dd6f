#include "service/server/images/images.h"

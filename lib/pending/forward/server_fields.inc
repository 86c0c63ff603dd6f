    uint64_t forwards_per_user;

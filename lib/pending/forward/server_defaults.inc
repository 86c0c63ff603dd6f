    .forwards_per_user = 256,

    { "limits.forwards", AS(NUMBER, forwards_per_user) },

# What is generated from proto/.

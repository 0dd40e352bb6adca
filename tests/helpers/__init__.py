"""Programs, samples and checks that several tests share."""

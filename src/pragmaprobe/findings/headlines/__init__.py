"""Each study's result in one short sentence, with the control that decides its meaning, from its tables alone."""

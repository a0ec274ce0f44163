"""Wine cultivars, learnt from sites that each grow only one."""

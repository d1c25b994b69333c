"""`habitus doctor`: what is wrong with a deployment. Nothing here changes one."""

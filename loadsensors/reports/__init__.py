"""`loadsensors usage`: how full things were, who had them, and who waited."""

import { ArrayUnique, IsArray, IsIn } from 'class-validator';
import { IfGiven, IsName } from '../common/validation.js';
import { CATEGORIES } from '../database/schema.js';

export const PROFILE_FIELDS = ['name', 'city', 'interests'] as const;

export interface Profile {
  name: string;
  city: string;
  interests: string[];
}

export class ProfileChanges {
  @IfGiven() @IsName() name?: string;
  @IfGiven() @IsName() city?: string;
  @IfGiven() @IsArray() @ArrayUnique() @IsIn(CATEGORIES, { each: true }) interests?: string[];
}
